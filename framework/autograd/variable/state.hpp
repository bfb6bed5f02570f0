#pragma once

#include <cstdint>
#include <utility>

#include "framework/autograd/tape/node.hpp"

namespace ember::detail {

/// Numbers the capture that this thread is in, or is 0.
inline constinit thread_local std::uint32_t current_capture = 0;

/// What the copies of a Variable share: a value and its place on the tape.
struct State : RefCounted, SmallObject {
  explicit State(Tensor&& dense) : value(std::move(dense)) {}
  explicit State(Value initial) : value(std::move(initial)) {}
  static void destroy(State* state);

  /// A view's place is out of date once its base has been given another.
  [[nodiscard]] bool is_stale() const {
    return follows_base && __atomic_load_n(&base_epoch, __ATOMIC_ACQUIRE) != base->epoch;
  }
  [[nodiscard]] bool requires_grad() const {
    return static_cast<bool>(is_stale() ? base->edge.node : edge.node);
  }
  [[nodiscard]] const Edge& current_edge() {
    if (is_stale()) follow_base();
    return edge;
  }
  /// Moves to a new place on the tape. Views follow when they are next used.
  void move_to(Edge place);

  Value value;
  Edge edge;        ///< without a node where no gradient is wanted
  Ref<Node> leaf;   ///< a Leaf, which holds `grad()`; on the tape only if the Variable is a leaf
  Ref<State> base;  ///< for a view, the Variable that is no view; else null
  std::uint64_t epoch = 0;
  std::uint64_t base_epoch = 0;
  std::uint32_t made_in_capture = current_capture;
  int watchers = 0;           ///< the owners that are compiled programs
  bool follows_base = false;  ///< not for a view that was made under NoGrad

 private:
  void follow_base();
};

}  // namespace ember::detail
