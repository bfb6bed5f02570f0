#include <iterator>

#include "framework/compile/passes/dataflow.hpp"
#include "framework/compile/passes/passes.hpp"
#include "framework/compile/program/kernel_steps.hpp"

namespace ember::detail::compiler {
namespace {

bool is_upload(const Program& program, const std::unique_ptr<Step>& step) {
  const auto* const copy = as<Call<&Backend::copy>>(step);
  if (copy == nullptr) return false;
  const auto& [from, to] = copy->arguments;
  return from.device().is_cpu() && !program.buffer_of(to).is_external();
}

}  // namespace

void hoist_uploads(Program& program) {
  if (std::ranges::none_of(program.steps, [&](auto& step) { return is_upload(program, step); }))
    return;
  Steps first;
  Steps rest;
  Footprint passed;
  for (std::unique_ptr<Step>& step : program.steps) {
    const std::vector<Use> uses = program.uses(*step);
    const bool moves = is_upload(program, step) && !passed.conflicts_with(uses);
    if (!moves) passed.add(uses);
    (moves ? first : rest).push_back(std::move(step));
  }
  std::ranges::move(rest, std::back_inserter(first));
  program.steps = std::move(first);
}

}  // namespace ember::detail::compiler
