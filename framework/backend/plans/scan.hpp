#pragma once

#include <cstdint>

#include "framework/core/tensor/tensor.hpp"

namespace ember::detail {

/// Running results along the middle dimension. All tensors are contiguous and [outer, length,
/// inner]. But for `indices` they have one dtype: float32, float64, or for the first three kinds
/// int64.
struct Scan {
  enum class Kind : std::uint8_t {
    product,
    max,  ///< NaN wins, and of equal values the last
    min,
    logsumexp,
    recurrence,  ///< each result is its input, plus the result before it times a factor
  };

  Kind kind = Kind::product;
  bool reversed = false;  ///< from the end; only for a recurrence
  Tensor input = {};
  /// Of a recurrence. Factor i stands between elements i - 1 and i in either direction, so the
  /// first is not read.
  Tensor factors = {};
  Tensor out = {};
  Tensor indices = {};  ///< int64, of the maxima or minima
};

}  // namespace ember::detail
