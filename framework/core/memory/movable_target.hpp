#pragma once

#include <memory>
#include <utility>
#include <vector>

namespace ember::detail {

/// A base for an object that others refer to. Their handles follow it when it is moved, and turn
/// null when it is destroyed.
class MovableTarget {
 public:
  using Handle = std::shared_ptr<MovableTarget*>;

  MovableTarget() = default;
  MovableTarget(MovableTarget&& other) noexcept : handles_(std::move(other.handles_)) {
    point_at(this);
  }
  /// Handles to either object then refer to this one.
  MovableTarget& operator=(MovableTarget&& other) noexcept {
    for (Handle& moved : std::exchange(other.handles_, {})) handles_.push_back(std::move(moved));
    point_at(this);
    return *this;
  }
  ~MovableTarget() { point_at(nullptr); }

  [[nodiscard]] Handle handle() {
    if (handles_.empty()) handles_.push_back(std::make_shared<MovableTarget*>(this));
    return handles_[0];
  }

 private:
  void point_at(MovableTarget* target) const {
    for (const Handle& held : handles_) *held = target;
  }

  std::vector<Handle> handles_;
};

}  // namespace ember::detail
