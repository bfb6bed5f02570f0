#pragma once

#include "framework/core/dtype.hpp"

namespace ember {

/// The limits of a float dtype.
struct FloatInfo {
  DType dtype;
  int bits;
  double eps;              ///< the gap between 1 and the next value
  double max;              ///< the greatest finite value
  double min;              ///< `-max`
  double smallest_normal;  ///< the least positive value with full precision
  double tiny;             ///< the same
  double resolution;       ///< 10 to the minus number of reliable decimal digits
};

/// The limits of `dtype`, which must be a float: `masked_fill(x, mask, finfo(x.dtype()).min)`.
[[nodiscard]] FloatInfo finfo(DType dtype = DType::float32);

}  // namespace ember
