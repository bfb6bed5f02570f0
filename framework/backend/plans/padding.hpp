#pragma once

#include <cstdint>

#include "framework/core/scalar.hpp"
#include "framework/core/shape.hpp"

namespace ember::detail {

/// The margins around a tensor, and what they hold.
struct PadPlan {
  /// As `PadMode`. A reflection is shorter than its dimension, and a circle wraps at most once.
  enum class Mode : std::uint8_t { constant, reflect, replicate, circular };

  Dims before;  ///< 0 or more elements, for each dimension
  Dims after;
  Mode mode = Mode::constant;
  Scalar value = 0;
};

}  // namespace ember::detail
