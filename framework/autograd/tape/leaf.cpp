#include "framework/autograd/tape/leaf.hpp"

#include <utility>

#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/tape/hooks.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"

namespace ember::detail {

Leaf::Leaf(State& owner) : Node("leaf"), owner_(&owner) {
  outputs.push_back(owner.value.signature());
  seal({}, false);
}

Variable Leaf::grad() const {
  const std::lock_guard lock(grad_mutex_);
  return grad_.total();
}

void Leaf::set_grad(Variable gradient) {
  GradientSum other(std::move(gradient));
  const std::lock_guard lock(grad_mutex_);
  std::swap(grad_, other);
}

void Leaf::update_grad(FunctionRef<void(GradientSum&)> change) {
  const std::lock_guard lock(grad_mutex_);
  if (!grad_.empty()) change(grad_);
}

void Leaf::accumulate(GradientSum gradient) {
  const ProfileScope<Activity::backward> profiled("accumulate_grad");
  const Variable variable = owner();
  if (!variable.defined() || !variable.requires_grad()) return;
  {
    const bool detects_anomaly = anomaly_enabled;
    const DetectAnomaly unchecked(false);
    const std::lock_guard lock(grad_mutex_);
    grad_.add(std::move(gradient));
    grad_.unshare();
    if (detects_anomaly && holds_nan(grad_.total())) {
      fail("anomaly: accumulating into the gradient of {}, of shape {}, gives a NaN",
           label.empty() ? "a leaf" : label, variable.shape());
    }
  }
  if (hooks() == nullptr) return;
  for (const Hooks::Function& hook : hooks()->functions(Hooks::after_accumulation)) hook(variable);
}

Variable Leaf::owner() const {
  const std::lock_guard lock(owner_mutex_);
  return owner_ != nullptr && owner_->try_retain() ? Variable(Ref<State>::adopt(owner_))
                                                   : Variable();
}

void Leaf::disown() {
  set_grad({});
  const std::lock_guard lock(owner_mutex_);
  owner_ = nullptr;
}

Leaf& leaf_of(State& state) {
  if (!state.leaf) state.leaf = make_ref<Leaf>(state);
  return static_cast<Leaf&>(*state.leaf);
}

}  // namespace ember::detail
