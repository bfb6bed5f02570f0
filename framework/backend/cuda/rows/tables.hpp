#pragma once

#include <span>
#include <vector>

#include "framework/backend/cuda/runtime/queue.hpp"
#include "framework/backend/plans/rows.hpp"

namespace ember::detail::cuda {

/// `Backend::reduce_by_id` of each, with its bits, in launches that do not grow with their number.
[[nodiscard]] std::vector<DeferredGradient> reduce_all_by_id(
    Queue& queue, std::span<const DeferredGradient> gradients);

}  // namespace ember::detail::cuda
