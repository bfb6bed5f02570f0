#include "framework/autograd/variable/state.hpp"

#include <mutex>

#include "framework/autograd/grad_mode.hpp"
#include "framework/autograd/tape/hooks.hpp"
#include "framework/autograd/tape/leaf.hpp"
#include "framework/autograd/variable/view_region.hpp"

namespace ember::detail {

void State::destroy(State* state) {
  if (state->leaf) leaf_of(*state).disown();
  delete state;
}

void State::move_to(Edge place) {
  const bool retains_grad =
      leaf && edge.node && edge.node->hooks() != nullptr && edge.node->hooks()->drop_retainer(leaf);
  edge = std::move(place);
  if (retains_grad && edge.node) edge.node->ensure_hooks().add_retainer(edge.output, leaf);
  ++epoch;
}

void State::follow_base() {
  // Threads that only read a view may find it stale together.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (!is_stale()) return;
  const EnableGrad recording;
  move_to(ViewRegion(*this).as_view_of(Variable(base), value.tensor).state().edge);
  __atomic_store_n(&base_epoch, base->epoch, __ATOMIC_RELEASE);
}

}  // namespace ember::detail
