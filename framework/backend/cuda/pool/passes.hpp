#pragma once

// The pooling kernels. Each is one pass over memory.

#include <algorithm>

#include "framework/backend/cuda/runtime/queue.hpp"
#include "framework/backend/plans/pooling.hpp"
#include "framework/core/tensor/tensor.hpp"

namespace ember::detail::cuda {

/// Contiguous planes. Maxima may come with their places in the planes of the original input.
struct Planes {
  Tensor values;
  Tensor positions = {};
};

/// The most elements in a window, and the most windows that may hold one element, along one axis.
[[nodiscard]] inline std::int64_t max_taps(const Pooling& plan, const WindowAxis& axis) {
  if (axis.input == axis.output && plan.adaptive) return 1;
  return std::min(axis.input, plan.adaptive ? ceil_div(axis.input, axis.output) + 1 : axis.kernel);
}
[[nodiscard]] inline std::int64_t max_windows(const Pooling& plan, const WindowAxis& axis) {
  if (axis.input == axis.output && plan.adaptive) return 1;
  return std::min(axis.output, plan.adaptive ? ceil_div(axis.output, axis.input) + 1
                                             : ceil_div(axis.span(), axis.stride));
}

/// The product of `max_taps` or `max_windows` over the axes.
template <class Most>
[[nodiscard]] std::int64_t product_over_axes(Most most, const Pooling& plan) {
  return most(plan, plan.axes[0]) * most(plan, plan.axes[1]) * most(plan, plan.axes[2]);
}

/// Three nested float32 sums of this many terms are within 1e-5 of their magnitudes. Longer ones
/// are added in float64.
inline constexpr std::int64_t longest_float32_sum = 50;

/// Any windows, with a thread for each. If `from` has no positions, it is the original input.
void pool_windows(Queue& queue, const Pooling& plan, const Planes& from, const Planes& to);

/// What an element of a backward pass's result stands for: `inner` neighbours share a block of
/// `block` positions in the original plane. The gradient of a maximum goes where its position is.
struct PositionBlocks {
  std::int64_t inner = 1;
  std::int64_t block = 1;
};

/// The gradient of any windows, with a thread for each element. It gathers, so it needs no atomics.
/// Positions in `to` receive those of the gradients that arrived, or -1.
void pool_windows_backward(Queue& queue, const Pooling& plan, PositionBlocks blocks,
                           const Planes& from, const Planes& to);

/// Whether `slide_windows` takes an axis.
[[nodiscard]] bool suits_sliding(const Pooling& plan, int axis);

/// As `pool_windows`, for long windows at stride 1 on one axis, and none on the others.
void slide_windows(Queue& queue, const Pooling& plan, int axis, const Planes& from,
                   const Planes& to);

}  // namespace ember::detail::cuda
