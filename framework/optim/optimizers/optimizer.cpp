#include "framework/optim/optimizer.hpp"

#include <unordered_map>

#include "framework/autograd/write.hpp"
#include "framework/backend/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/optim/roles.hpp"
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

}  // namespace

void Optimizer::add_group(const Variables& parameters) {
  const std::size_t group = group_count();
  std::unordered_map<const State*, std::size_t> group_of;
  for (const Slot& slot : slots_) group_of.emplace(&slot.parameter.state(), slot.group);
  std::vector<Slot> added;
  for (const Variable& parameter : parameters) {
    check_writable(name_, dense(name_, parameter));
    if (!is_floating(parameter.dtype())) refuse_non_floating(name_, parameter.dtype());
    if (!parameter.is_leaf()) {
      fail(
          "{}: the parameter of shape {} is the result of an operation, so it gets no gradient; "
          "use detach().requires_grad_()",
          name_, parameter.shape());
    }
    const auto [known, is_new] = group_of.emplace(&parameter.state(), group);
    if (known->second != group) {
      fail("{}: the parameter of shape {} is in groups {} and {}", name_, parameter.shape(),
           known->second, group);
    }
    if (is_new) added.push_back({parameter, group, std::vector<Tensor>(role_names.size()), 0});
  }
  slots_.insert(slots_.end(), added.begin(), added.end());
  initial_lrs_.emplace_back();
}

void Optimizer::check_has_parameters() const {
  if (slots_.empty())
    fail("{}: there are no parameters; a module registers them with parameter() and child()",
         name_);
}

void Optimizer::check_group(std::size_t group) const {
  if (group >= group_count())
    fail("{}: there is no group {}; expected 0 to {}", name_, group, group_count() - 1);
}

Variables Optimizer::parameters(std::size_t group) const {
  check_group(group);
  Variables found;
  for (const Slot& slot : slots_) {
    if (slot.group == group) found.push_back(slot.parameter);
  }
  return found;
}

std::vector<double> Optimizer::lrs() const {
  std::vector<double> rates(group_count());
  for (std::size_t group = 0; group < rates.size(); ++group) rates[group] = lr(group);
  return rates;
}

void Optimizer::set_lr(double lr) {
  for (std::size_t group = 0; group < group_count(); ++group) set_lr(lr, group);
}

void Optimizer::set_lr(double lr, std::size_t group) {
  adjust(group, lr, {});
  initial_lrs_[group].reset();
}

void Optimizer::zero_grad(const ZeroGradOptions& options) {
  for (const Slot& slot : slots_) detail::zero_grad(slot.parameter, options);
}

void Optimizer::step() {
  const ProfileOperation profiled(name_);
  // State comes first, so that running out of memory for it leaves every parameter as it was.
  for (Slot& slot : slots_) {
    if (slot.parameter.grad().defined()) prepare_states(slot);
  }
  for (Slot& slot : slots_) {
    if (const Variable gradient = slot.parameter.grad(); gradient.defined()) update(slot, gradient);
  }
}

void Optimizer::prepare_states(Slot& slot) const {
  const Tensor& parameter = value_of(slot.parameter).tensor;
  const DType dtype = widened(parameter.dtype());
  const UpdateRule::Kind kind = rule(slot.group, 1).kind;
  for (int i = 0; i < state_count(kind); ++i) {
    const Role role = roles_of(kind)[i];
    Tensor& state = slot.states[static_cast<std::size_t>(role)];
    if (!state.defined()) {
      state = filled(state_shape(role, parameter.shape()), initial_state(slot.group), dtype,
                     parameter.device());
    } else if (state.dtype() != dtype || state.device() != parameter.device()) {
      state = on_device(converted(state, dtype), parameter.device());  // after Module::to
    }
  }
}

void Optimizer::update(Slot& slot, const Variable& gradient) const {
  const UpdateRule step = rule(slot.group, slot.steps + 1);
  const Tensor& parameter = value_of(slot.parameter).tensor;
  UpdateTensors tensors{.parameter = packed(parameter)};
  for (int i = 0; i < state_count(step.kind); ++i)
    tensors.states[i] = slot.states[static_cast<std::size_t>(roles_of(step.kind)[i])];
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
  if (state_count(step.kind) > 0) ++slot.steps;
}

}  // namespace ember::optim
