#include "framework/compile/calls/effects.hpp"

#include "framework/autograd/tape/leaf.hpp"

namespace ember::detail::compiler {
namespace {

/// A place on the tape whose saved values are freed, as they were after the captured call.
Edge spent_edge(const std::string& operation, const Value& value) {
  const Ref<Node> node = make_ref<Node>(operation);
  node->outputs.push_back(value.signature());
  node->seal({}, true);
  return {node};
}

Variable variable_for(const Effects::Output& output, const Program& program, const Given& given,
                      std::span<const Variable> earlier) {
  if (output.outsider) {
    State& state = output.outsider->in(given);
    return Variable(output.is_base_of_outsider ? state.base : Ref<State>::share(&state));
  }
  Variable made(program.real(output.value.tensor));
  State& state = made.state();
  if (const Ref<Pattern>& pattern = output.value.pattern) {
    state.value.pattern =
        make_ref<Pattern>(pattern->shape, program.real(pattern->indices), pattern->coalesced);
  }
  if (output.base) {
    state.base = Ref<State>::share(&earlier[*output.base].state());
    state.base_epoch = state.base->epoch;
    state.follows_base = output.follows_base;
  }
  if (!output.recorded_by.empty()) state.edge = spent_edge(output.recorded_by, state.value);
  if (output.gradient) made.set_grad(earlier[*output.gradient]);
  return made;
}

}  // namespace

void Effects::drop_gradients(const Given& given) const {
  for (const Gradient& gradient : gradients) {
    if (gradient.is_replaced) leaf_of(gradient.owner.in(given)).set_grad({});
  }
}

void Effects::bump_versions(const Given& given) const {
  for (const auto& [storage, index, count] : writes) {
    Storage& written = storage ? *storage : given.tensors[index].tensor->storage();
    for (std::uint64_t i = 0; i < count; ++i) written.bump_version();
  }
}

Variables Effects::finish(const Program& program, const Given& given) const {
  for (const auto& [module, mode] : training) module->training = mode;
  for (const auto& [owner, wanted] : requires_grad)
    Variable(Ref<State>::share(&owner.in(given))).requires_grad_(wanted);

  SmallBlockVector<Variable> variables;
  variables.reserve(outputs.size());
  for (const Output& output : outputs)
    variables.push_back(variable_for(output, program, given, variables));
  const auto variable_at = [&](std::optional<std::size_t> index) {
    return index ? variables[*index] : Variable();
  };

  TensorVisitor make_real([&](Tensor& tensor, Access) { tensor = program.real(tensor); });
  for (const Gradient& gradient : gradients) {
    State& owner = gradient.owner.in(given);
    if (!owner.leaf && !gradient.total && gradient.passes.empty()) continue;
    std::vector<DeferredGradient> passes = gradient.passes;
    make_real.reads(passes);
    leaf_of(owner).set_grad(GradientSum(variable_at(gradient.total), std::move(passes)));
  }

  Variables returned;
  returned.reserve(results.size());
  for (const std::optional<std::size_t> index : results) returned.push_back(variable_at(index));
  return returned;
}

}  // namespace ember::detail::compiler
