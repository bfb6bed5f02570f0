#pragma once

// Medians and quantiles, along one dimension or of all elements. Any NaN makes the result NaN.

#include <cstdint>

#include "framework/autograd/operand.hpp"
#include "framework/ops/into.hpp"
#include "framework/ops/reduce.hpp"

namespace ember {

/// What a quantile is when it falls between two elements.
enum class QuantileInterpolation : std::uint8_t { linear, lower, higher, nearest, midpoint };

/// The options of `quantile`.
struct QuantileOptions {
  bool keepdim = false;
  QuantileInterpolation interpolation = QuantileInterpolation::linear;
  Variable out = {};
};

/// The middle element, or the lower of the two. Equal values share the gradient.
Variable median(const Variable& input, const Into& into = {});
/// The same along `dim`, and where each is. Equal values count in the order of their indices.
ValuesAndIndices median(const Variable& input, std::int64_t dim,
                        const ExtremeOptions& options = {});

/// The value that a share `q` of the floats lie below. `q` is a number in [0, 1] or a tensor of
/// them, 0-d or 1-D, whose dimension comes first in the result.
Variable quantile(const Variable& input, const Operand& q, std::int64_t dim,
                  const QuantileOptions& options = {});
Variable quantile(const Variable& input, const Operand& q, const QuantileOptions& options = {});

}  // namespace ember
