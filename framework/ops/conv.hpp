#pragma once

// Convolutions of an input [batch, in, extents...], whose batch may be left out. As in PyTorch, the
// kernel is not flipped. The bias is undefined or has shape [out].

#include <cstdint>

#include "framework/autograd/variable.hpp"
#include "framework/ops/spatial.hpp"

namespace ember {

/// Padding that is named, not counted.
enum class Padding : std::uint8_t {
  valid,  ///< none
  same,   ///< what keeps the extents, at stride 1; an odd element goes after the input
};

/// The zeros on both sides of each axis: `1`, `{1, 2}` or `Padding::same`.
struct ConvPadding {
  template <detail::Integer... Ints>
  ConvPadding(Ints... counts) : numbers(counts...) {}
  ConvPadding(const Spatial& counts) : numbers(counts) {}
  ConvPadding(Padding name) : numbers(0), same(name == Padding::same) {}

  Spatial numbers;
  bool same = false;
};

/// The options of `conv1d`, `conv2d` and `conv3d`.
struct ConvOptions {
  Spatial stride = 1;
  ConvPadding padding = 0;
  Spatial dilation = 1;
  std::int64_t groups = 1;
};

/// Slides a weight [out, in / groups, width] along the last dimension.
[[nodiscard]] Variable conv1d(const Variable& x, const Variable& weight, const Variable& bias = {},
                              const ConvOptions& options = {});
/// Slides a weight [out, in / groups, height, width] along the last two.
[[nodiscard]] Variable conv2d(const Variable& x, const Variable& weight, const Variable& bias = {},
                              const ConvOptions& options = {});
/// Slides a weight [out, in / groups, depth, height, width] along the last three.
[[nodiscard]] Variable conv3d(const Variable& x, const Variable& weight, const Variable& bias = {},
                              const ConvOptions& options = {});

/// The options of the convolution that is transposed, which leads from the result to the input.
struct ConvTransposeOptions {
  Spatial stride = 1;
  Spatial padding = 0;
  /// Added to the result's extents. It is less than the stride or the dilation.
  Spatial output_padding = 0;
  std::int64_t groups = 1;
  Spatial dilation = 1;
};

/// The transpose of `conv1d`, for a weight [in, out / groups, width].
[[nodiscard]] Variable conv_transpose1d(const Variable& x, const Variable& weight,
                                        const Variable& bias = {},
                                        const ConvTransposeOptions& options = {});
/// The transpose of `conv2d`, for a weight [in, out / groups, height, width].
[[nodiscard]] Variable conv_transpose2d(const Variable& x, const Variable& weight,
                                        const Variable& bias = {},
                                        const ConvTransposeOptions& options = {});
/// The transpose of `conv3d`, for a weight [in, out / groups, depth, height, width].
[[nodiscard]] Variable conv_transpose3d(const Variable& x, const Variable& weight,
                                        const Variable& bias = {},
                                        const ConvTransposeOptions& options = {});

}  // namespace ember
