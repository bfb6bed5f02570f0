#pragma once

#include <cstdint>
#include <vector>

#include "framework/autograd/variable.hpp"
#include "framework/ops/spatial.hpp"

namespace ember {

/// `linear` serves any number of axes, so it is also PyTorch's bilinear and trilinear.
enum class Interpolation : std::uint8_t { nearest, linear };

/// One number for all the spatial axes, `2`, or one for each, `{2, 0.5}`.
struct ScaleFactors {
  ScaleFactors() = default;
  template <detail::Number... Numbers>
  ScaleFactors(Numbers... factors) : values{static_cast<double>(factors)...} {}

  std::vector<double> values;
};

/// Give either `size` or `scale_factor`.
struct InterpolateOptions {
  Spatial size = {};
  ScaleFactors scale_factor = {};
  Interpolation mode = Interpolation::nearest;
  /// For `linear`: align the centres of the outermost elements, not their outer edges.
  bool align_corners = false;
};

/// Resamples the spatial axes of `x` [batch, channels, extents...].
[[nodiscard]] Variable interpolate(const Variable& x, const InterpolateOptions& options);

}  // namespace ember
