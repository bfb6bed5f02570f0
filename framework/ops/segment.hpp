#pragma once

#include <cstdint>
#include <optional>

#include "framework/autograd/variable.hpp"

namespace ember {

/// What `segment_reduce` takes of each segment.
enum class SegmentReduction : std::uint8_t { sum, mean, max, min, prod };

/// The options of `segment_reduce`, which needs either `lengths` or `offsets`. Those list the
/// segments in their last dimension, which is `axis`. Their other extents are the data's.
struct SegmentReduceOptions {
  Variable lengths = {};  ///< they add up to the data's extent
  Variable offsets = {};  ///< where each segment starts, and then where the last ends
  std::int64_t axis = 0;
  bool unsafe = false;                 ///< the lengths may add up to less
  std::optional<Scalar> initial = {};  ///< what each reduction starts from
};

/// Reduces consecutive runs of the slices of the float `data` along an axis. An empty one gives
/// `initial`, or else the reduction's identity, and for a mean NaN. In `max` and `min` NaN wins,
/// and equal values share the gradient.
[[nodiscard]] Variable segment_reduce(const Variable& data, SegmentReduction reduce,
                                      const SegmentReduceOptions& options);

}  // namespace ember
