#include "framework/compile/calls/value_flow.hpp"

#include <utility>

#include "framework/backend/common/gather_setup.hpp"
#include "framework/backend/common/value_ranges.hpp"
#include "framework/compile/passes/dataflow.hpp"
#include "framework/compile/program/kernel_steps.hpp"

namespace ember::detail::compiler {
namespace {

void set_known(Storage& storage, const std::optional<KnownValues>& values) {
  if (values) return storage.set_known_values(*values);
  storage.forget_values();
}

std::optional<KnownValues> known_in(const Storage& storage) {
  const KnownValues* const values = storage.known_values();
  return values != nullptr ? std::optional(*values) : std::nullopt;
}

/// Calls `function` with the step's arguments, if it is a call of that kernel.
template <auto method>
void if_calls(const Step& step, const auto& function) {
  if (const auto* const call = dynamic_cast<const Call<method>*>(&step))
    std::apply(function, call->arguments);
}

bool is_proven(const Step& guard) {
  bool is_valid = false;
  if_calls<&Backend::find_bad_index>(guard, [&](const Tensor& indices, const IndexRule& rule) {
    is_valid = is_known_valid(indices, rule);
  });
  if_calls<&Backend::all_valid>(guard,
                                [&](const auto& checks) { is_valid = are_known_valid(checks); });
  return is_valid;
}

void learn_from_step(const Step& step) {
  using T = const Tensor&;
  if_calls<&Backend::copy>(step, learn_from_copy);
  if_calls<&Backend::flip>(step, [](T from, DimSet, T to) { learn_from_gather(from, to); });
  if_calls<&Backend::arange>(step, learn_from_arange);
  if_calls<&Backend::reduce>(step, learn_from_reduce);
  if_calls<&Backend::random>(
      step, [](const Distribution& drawn, RandomState, T out) { learn_from_random(drawn, out); });
  if_calls<&Backend::sort>(step, [](T input, bool, std::int64_t, T, T indices) {
    learn_from_positions(indices, input.size(input.dim() - 1));
  });
  if_calls<&Backend::scan>(step, [](const Scan& plan) {
    if (plan.indices.defined()) learn_from_positions(plan.indices, plan.out.size(1));
  });
  if_calls<&Backend::gather>(step, [](T table, int, T, T out) { learn_from_gather(table, out); });
  if_calls<&Backend::gather_reduce>(step, [](const GatherReduce& plan, T table, T out) {
    if (is_plain_gather(plan)) learn_from_gather(table, out);
  });
  if (const auto* const map = dynamic_cast<const MapStep*>(&step)) {
    const Chain::Link& link = map->link;
    const auto& [tensor, earlier, number] = link.inputs[0];
    const MapInput input = tensor.defined() ? MapInput(tensor) : MapInput(number);
    learn_from_map(link.map, link.compute, {&input, 1}, link.out);
  }
}

}  // namespace

KnownBoundary::KnownBoundary(Program& program) {
  for (const Buffer& buffer : program.buffers) {
    if (buffer.stand_in->device().is_cpu()) continue;
    if (buffer.is_external()) outside_.push_back(&buffer);
    if (buffer.kind == Buffer::Kind::result) results_.push_back(&buffer);
  }
}

void KnownBoundary::enter() const {
  for (const Buffer* const buffer : outside_) {
    std::optional<KnownValues> values = known_in(*buffer->memory);
    if (values && buffer->bytes() != buffer->memory->bytes()) values->ascending = false;
    set_known(*buffer->stand_in, values);
    if (buffer->is_written) buffer->memory->forget_values();
  }
}

void KnownBoundary::leave() const {
  for (const Buffer* const result : results_)
    set_known(*result->memory, known_in(*result->stand_in));
}

ValueFlow::ValueFlow(const Program& program, std::span<const std::unique_ptr<Step>> steps) {
  ByBuffer<bool> holds_integers(program);
  for (const auto& step : program.steps) {
    for (const Use& use : program.uses(*step))
      holds_integers[use.buffer] |= !is_floating(use.tensor->dtype());
  }
  for (const auto& step : steps) {
    Link link{step.get(), {}};
    for (const Use& use : program.uses(*step)) {
      if (use.writes() && holds_integers[use.buffer] && use.tensor->device().is_cuda())
        link.written.push_back(use.buffer->stand_in.get());
    }
    if (step->is_guard || !link.written.empty()) links_.push_back(std::move(link));
  }
}

bool ValueFlow::proves_guards() const {
  bool proves = false;
  rehearse([&] { proves = apply(); });
  return proves;
}

void ValueFlow::rehearse(FunctionRef<void()> function) const {
  std::vector<std::pair<Storage*, std::optional<KnownValues>>> before;
  for (const Link& link : links_) {
    for (Storage* const storage : link.written) before.emplace_back(storage, known_in(*storage));
  }
  function();
  for (const auto& [storage, values] : before) set_known(*storage, values);
}

bool ValueFlow::apply() const {
  bool passes = true;
  for (const auto& [step, written] : links_) {
    for (Storage* const storage : written) storage->forget_values();
    learn_from_step(*step);
    // A proven check asks nothing of the GPU. It may have been captured with indices that failed
    // it.
    if (step->is_guard) passes = passes && is_proven(*step) && step->run();
  }
  return passes;
}

bool checks_indices(const Step& step) {
  return dynamic_cast<const Call<&Backend::find_bad_index>*>(&step) != nullptr ||
         dynamic_cast<const Call<&Backend::all_valid>*>(&step) != nullptr;
}

}  // namespace ember::detail::compiler
