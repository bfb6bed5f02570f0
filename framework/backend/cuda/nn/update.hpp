#pragma once

#include <span>

#include "framework/backend/cuda/runtime/queue.hpp"
#include "framework/backend/plans/update.hpp"

namespace ember::detail::cuda {

struct PendingUpdate {
  const UpdateRule* rule;  ///< the very one that the back end was given; see `Fed`
  UpdateTensors tensors;
};

/// Takes steps that do not overlap, in one launch for each dtype.
void update_together(Queue& queue, std::span<const PendingUpdate> updates);

}  // namespace ember::detail::cuda
