#include "framework/compile/passes/dataflow.hpp"
#include "framework/compile/passes/passes.hpp"

namespace ember::detail::compiler {
namespace {

/// A constant above this is kept only if it is no larger than what it is made from. A large fill or
/// broadcast is cheaper to redo in a chain than to read.
constexpr std::int64_t small_constant_bytes = 16384;

}  // namespace

void hoist_constants(Program& program) {
  const ByBuffer<Users> users = users_of(program, program.steps);
  ByBuffer<bool> is_hoisted(program);
  ByBuffer<bool> awaits_guard(program);  // which stays behind, so it may hold bad ids in the setup
  for (std::unique_ptr<Step>& step : program.steps) {
    const std::vector<Use> uses = program.uses(*step);
    std::int64_t read = 0;
    std::int64_t written = 0;
    const bool is_constant = std::ranges::all_of(uses, [&](const Use& use) {
      if (use.writes()) {
        written += use.buffer->bytes();
        return use.buffer->kind == Buffer::Kind::temporary && users[use.buffer].writers.size() == 1;
      }
      read += use.tensor->layout().reach() * size_of(use.tensor->dtype());
      return !awaits_guard[use.buffer] &&
             (is_hoisted[use.buffer] || program.is_constant(*use.tensor));
    });
    if (!is_constant || written > std::max(read, small_constant_bytes)) {
      for (const Use& use : uses) awaits_guard[use.buffer] |= step->is_guard;
      continue;
    }
    for (const Use& use : uses) is_hoisted[use.buffer] |= use.writes();
    program.setup.push_back(std::move(step));
  }
  std::erase(program.steps, nullptr);

  for (const std::unique_ptr<Step>& step : program.steps) {
    for (const Use& use : program.uses(*step)) {
      if (is_hoisted[use.buffer]) use.buffer->kind = Buffer::Kind::constant;
    }
  }
}

}  // namespace ember::detail::compiler
