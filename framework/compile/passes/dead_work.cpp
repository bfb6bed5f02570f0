#include <ranges>

#include "framework/compile/passes/dataflow.hpp"
#include "framework/compile/passes/passes.hpp"

namespace ember::detail::compiler {

void drop_dead_work(Program& program) {
  ByBuffer<bool> is_read_later(program);
  for (std::unique_ptr<Step>& step : std::views::reverse(program.steps)) {
    const std::vector<Use> uses = program.uses(*step);
    const bool is_needed = step->is_guard || std::ranges::any_of(uses, [&](const Use& use) {
                             return use.writes() && (use.buffer->kind != Buffer::Kind::temporary ||
                                                     is_read_later[use.buffer]);
                           });
    if (!is_needed) {
      step.reset();
      continue;
    }
    for (const Use& use : uses) is_read_later[use.buffer] |= use.access != Access::write;
  }
  std::erase(program.steps, nullptr);
}

}  // namespace ember::detail::compiler
