#pragma once

#include <cstdint>
#include <vector>

#include "framework/autograd/variable.hpp"
#include "framework/ops/spatial.hpp"

namespace ember {

/// Each serves any number of axes, so they are also PyTorch's bilinear, trilinear and bicubic.
enum class Interpolation : std::uint8_t { nearest, linear, cubic };

/// One number for all the spatial axes, `2`, or one for each, `{2, 0.5}`.
struct ScaleFactors {
  ScaleFactors() = default;
  template <detail::Number... Numbers>
  ScaleFactors(Numbers... factors) : values{static_cast<double>(factors)...} {}

  std::vector<double> values;
};

/// The options of `interpolate`. Give either `size` or `scale_factor`.
struct InterpolateOptions {
  Spatial size = {};
  ScaleFactors scale_factor = {};
  Interpolation mode = Interpolation::nearest;
  /// Align the centres of the outermost elements, not their outer edges. Not for `nearest`.
  bool align_corners = false;
  /// When shrinking, widen the filter so that every element counts, as Pillow does. It excludes
  /// `nearest` and `align_corners`.
  bool antialias = false;
};

/// Resamples the spatial axes of `x` [batch, channels, extents...].
[[nodiscard]] Variable interpolate(const Variable& x, const InterpolateOptions& options);

/// Moves channels into blocks of pixels: [..., channels * r * r, height, width] becomes [...,
/// channels, height * r, width * r].
[[nodiscard]] Variable pixel_shuffle(const Variable& input, std::int64_t upscale_factor);
/// Its inverse.
[[nodiscard]] Variable pixel_unshuffle(const Variable& input, std::int64_t downscale_factor);

}  // namespace ember
