#pragma once

// Descriptors of the kernels that reduce along dimensions.

#include <cstdint>

#include "framework/core/tensor.hpp"

namespace ember::detail {

/// What `Backend::reduce` computes. Integers wrap, and NaN wins a maximum or minimum.
struct Reduce {
  enum class Kind : std::uint8_t {
    sum,
    prod,
    max,
    min,
    any,
    all,
    // The rest give floats.
    mean,
    logsumexp,
    variance,  ///< divided by the count less `parameter`
    stddev,    ///< the root of that
    norm,      ///< of order `parameter`
  };

  Kind kind = Kind::sum;
  double parameter = 0;
  /// Optional int64 result of max and min, shaped as `out`: the first winner's place among the
  /// reduced elements, in row-major order.
  Tensor positions = {};
};

}  // namespace ember::detail
