#include "framework/compile/passes/dataflow.hpp"
#include "framework/compile/passes/passes.hpp"

namespace ember::detail::compiler {
namespace {

bool is_whole_run(const Use& use) {
  return use.tensor->is_contiguous() && covers_storage(*use.tensor);
}

/// The use after which a step is done with each buffer, unless it reads that out of step.
std::unordered_map<const Buffer*, const Use*> final_reads(std::span<const Use> uses) {
  std::unordered_map<const Buffer*, const Use*> finals;
  for (const Use& use : uses) {
    const Use*& final = finals.try_emplace(use.buffer, &use).first->second;
    // A product's own result is finished part by part.
    const bool suits = use.is_elementwise ? !use.writes() : use.access == Access::write;
    final = final != nullptr && suits && is_whole_run(use) ? &use : nullptr;
  }
  return finals;
}

}  // namespace

void reuse_in_place(Program& program) {
  const ByBuffer<Users> users = users_of(program, program.steps);
  ByBuffer<Buffer*> successor(program);
  for (std::size_t i = 0; i < program.steps.size(); ++i) {
    const std::vector<Use> uses = program.uses(*program.steps[i]);
    const auto finals = final_reads(uses);
    std::vector<const Use*> spent;
    for (const Use& use : uses) {
      if (!use.is_elementwise) continue;
      if (finals.at(use.buffer) == &use && use.buffer->kind == Buffer::Kind::temporary &&
          users[use.buffer].last == i) {
        spent.push_back(&use);
      }
      if (!use.writes() || use.buffer->is_external() || users[use.buffer].first != i ||
          !is_whole_run(use))
        continue;
      const auto donor = std::ranges::find_if(spent, [&](const Use* input) {
        return input->tensor->dtype() == use.tensor->dtype() &&
               input->tensor->numel() == use.tensor->numel();
      });
      if (donor == spent.end()) continue;
      successor[(*donor)->buffer] = use.buffer;
      spent.erase(donor);
    }
  }

  // The last of each line names them all, since that one may be a result.
  for (const std::unique_ptr<Step>& step : std::views::reverse(program.steps)) {
    for (const std::vector<Use> uses = program.uses(*step); const Use& use : uses) {
      Buffer*& next = successor[use.buffer];
      if (next == nullptr) continue;
      while (successor[next] != nullptr) next = successor[next];
      *use.tensor = Tensor(next->stand_in, use.tensor->dtype(), use.tensor->layout());
    }
  }
}

}  // namespace ember::detail::compiler
