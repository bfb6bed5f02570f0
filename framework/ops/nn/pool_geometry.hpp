#pragma once

// From the options of the pooling functions to checked windows.

#include "framework/backend/plans/pooling.hpp"
#include "framework/ops/pool.hpp"

namespace ember::detail {

/// The windows on the last `axes` dimensions of an input.
struct PoolGeometry {
  Pooling plan;
  int axes;
  Shape input;
  Shape output;
};

/// Refuses impossible geometry, and a window that would hold no input element.
[[nodiscard]] PoolGeometry sliding_windows(const char* operation, int axes, const Shape& input,
                                           const Spatial& kernel, const MaxPoolOptions& options);

/// Where the sizes allow it, the plan is that of a sliding window.
[[nodiscard]] PoolGeometry adaptive_windows(const char* operation, int axes, const Shape& input,
                                            const Spatial& output_size);

/// The shape from which max pooling gave `pooled`.
[[nodiscard]] Shape unpooled_shape(const char* operation, int axes, const Shape& pooled,
                                   const Spatial& kernel, const MaxUnpoolOptions& options);

}  // namespace ember::detail
