#include "framework/autograd/tape/saved.hpp"

#include <utility>

#include "framework/autograd/grad_mode.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"

namespace ember::detail {
namespace {

constinit thread_local SaveObserver* observer = nullptr;

}  // namespace

SaveObserver::SaveObserver() : outer_(std::exchange(observer, this)) {}

SaveObserver::~SaveObserver() { observer = outer_; }

Saved::Saved(const Variable& variable) {
  if (!variable.defined()) return;
  edge_ = variable.state().current_edge();
  keep(value_of(variable));
}

Saved::Saved(const Variable& result, int output)
    : edge_{{}, output}, is_own_result_(is_floating(result.dtype())) {
  keep(value_of(result));
}

void Saved::keep(const Value& value) {
  if (observer != nullptr) recomputed_ = observer->observe(value);
  if (recomputed_) return;
  // A mutable span could overwrite the value without changing its version.
  value_ = value.tensor.storage().has_writers() ? value.with(copied(value.tensor)) : value;
  version_ = value_.tensor.storage().version();
}

Variable Saved::restore(Node& holder) const {
  if (!recomputed_ && !value_.tensor.defined()) return {};
  if (!recomputed_ && value_.tensor.storage().version() != version_) {
    fail(
        "backward: a {} Variable of shape {} that {} saved has since been changed in place; change "
        "a clone() instead, or change it after backward",
        value_.tensor.dtype(), value_.shape(), holder.name);
  }
  Variable restored(recomputed_ ? recomputed_->value() : value_);
  if (is_grad_enabled())
    restored.state().edge = {is_own_result_ ? Ref<Node>::share(&holder) : edge_.node, edge_.output};
  return restored;
}

}  // namespace ember::detail
