#include "framework/autograd/leaf.hpp"

#include <utility>

#include "framework/autograd/accumulate.hpp"
#include "framework/autograd/hooks.hpp"
#include "framework/core/profile_scope.hpp"

namespace ember::detail {

Leaf::Leaf(State& owner) : Node("leaf"), owner_(&owner) {
  outputs.push_back(owner.value.signature());
  seal({}, false);
}

Variable Leaf::grad() const {
  const std::lock_guard lock(grad_mutex_);
  return grad_;
}

void Leaf::set_grad(Variable gradient) {
  const std::lock_guard lock(grad_mutex_);
  std::swap(grad_, gradient);
}

void Leaf::accumulate(Variable gradient) {
  const ProfileScope<Activity::backward> profiled("accumulate_grad");
  const Variable variable = owner();
  if (!variable.defined() || !variable.requires_grad()) return;
  {
    const std::lock_guard lock(grad_mutex_);
    grad_ = unshared(grad_.defined() ? detail::accumulate(grad_, gradient) : std::move(gradient));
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
