#include "framework/autograd/tape/leaf.hpp"

#include <utility>

#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/tape/hooks.hpp"
#include "framework/core/capture/listener.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"

namespace ember::detail {

Leaf::Leaf(State& owner) : Node("leaf"), owner_(&owner) {
  outputs.push_back(owner.value.signature());
  seal({}, false);
}

void Leaf::report_grad(bool replaces) const {
  if (capture_listener == nullptr) return;
  if (const Variable variable = owner(); variable.defined())
    capture_listener->on_grad(variable.state(), replaces);
}

Variable Leaf::grad() const {
  report_grad(false);
  const std::lock_guard lock(grad_mutex_);
  return grad_.total();
}

void Leaf::set_grad(GradientSum gradient) {
  report_grad(true);
  const std::lock_guard lock(grad_mutex_);
  std::swap(grad_, gradient);
}

void Leaf::update_grad(FunctionRef<void(GradientSum&)> change) {
  report_grad(false);
  const std::lock_guard lock(grad_mutex_);
  if (!grad_.empty()) change(grad_);
}

void Leaf::accumulate(GradientSum gradient) {
  const ProfileScope<Activity::backward> profiled("accumulate_grad");
  const Variable variable = owner();
  if (!variable.defined() || !variable.requires_grad()) return;
  report_grad(false);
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
