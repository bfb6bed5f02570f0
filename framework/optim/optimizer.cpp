#include "framework/optim/optimizer.hpp"

#include <algorithm>
#include <unordered_set>

#include "framework/autograd/write.hpp"
#include "framework/backend/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/sparse/algebra.hpp"

void ember::detail::check_option(const char* optimizer, const char* option, double value,
                                 double limit) {
  if (!(value >= 0 && value < limit))
    fail("{}: {} must be in [0, {}), but is {}", optimizer, option, limit, value);
}

namespace ember::optim {

using namespace detail;

namespace {

/// Whether a row whose gradient is zero keeps both its value and its state.
bool ignores_zeros(const UpdateRule& rule) {
  using enum UpdateRule::Kind;
  return rule.weight_decay == 0 && (rule.shrink == 1 || rule.lazy_shrink) &&
         (rule.kind == sgd || rule.kind == adagrad || rule.kind == rowwise_adagrad);
}

Shape state_shape(UpdateRule::Kind kind, const Shape& parameter) {
  const bool by_row = kind == UpdateRule::Kind::rowwise_adagrad && parameter.size() > 1;
  return by_row ? parameter.slice(0, 1) : parameter;
}

}  // namespace

Optimizer::Optimizer(const char* name, const Variables& parameters, double lr) : name_(name) {
  set_lr(lr);
  if (parameters.empty())
    fail("{}: there are no parameters; a module registers them with parameter() and child()", name);
  std::unordered_set<const State*> seen;
  for (const Variable& parameter : parameters) {
    check_writable(name, dense(name, parameter));
    if (!is_floating(parameter.dtype())) refuse_non_floating(name, parameter.dtype());
    if (!parameter.is_leaf()) {
      fail(
          "{}: the parameter of shape {} is the result of an operation, so it gets no gradient; "
          "use detach().requires_grad_()",
          name, parameter.shape());
    }
    if (seen.insert(&parameter.state()).second) slots_.push_back({parameter, {}, 0});
  }
}

void Optimizer::set_lr(double lr) {
  check_option(name_, "lr", lr);
  lr_ = lr;
}

void Optimizer::zero_grad(const ZeroGradOptions& options) {
  for (const Slot& slot : slots_) detail::zero_grad(slot.parameter, options);
}

void Optimizer::step() {
  const ProfileOperation profiled(name_);
  // State comes first, so that running out of memory for it leaves every parameter as it was.
  const UpdateRule::Kind kind = rule(1).kind;
  const auto states = static_cast<std::size_t>(state_count(kind));
  for (Slot& slot : slots_) {
    const Variable& parameter = slot.parameter;
    for (Tensor& state : slot.states)  // it follows `Module::to`
      state = converted(on_device(state, parameter.device()), widened(parameter.dtype()));
    while (slot.states.size() < states && parameter.grad().defined()) {
      slot.states.push_back(filled(state_shape(kind, parameter.shape()), initial_state(),
                                   widened(parameter.dtype()), parameter.device()));
    }
  }
  for (Slot& slot : slots_) {
    if (const Variable gradient = slot.parameter.grad(); gradient.defined()) update(slot, gradient);
  }
}

void Optimizer::update(Slot& slot, const Variable& gradient) const {
  const UpdateRule step = rule(slot.steps + 1);
  const Tensor& parameter = value_of(slot.parameter).tensor;
  UpdateTensors tensors{.parameter = packed(parameter)};
  std::ranges::copy(slot.states, tensors.states.begin());
  if (gradient.is_sparse()) {
    const SparseTensor summed = coalesced(value_of(gradient).sparse());
    tensors.parameter = as_blocks(tensors.parameter, *summed.pattern);
    tensors.gradient = summed.rows();
    tensors.rows = block_numbers(*summed.pattern);
    tensors.every_row = !is_lazy() && !ignores_zeros(step);
  } else {
    tensors.gradient = packed(value_of(gradient).tensor);
  }
  backend_for(parameter).update(step, tensors);
  if (!parameter.is_contiguous())
    copy_into(reshaped(tensors.parameter, parameter.shape()), parameter);
  parameter.storage().bump_version();
  ++slot.steps;
}

}  // namespace ember::optim
