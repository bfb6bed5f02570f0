#pragma once

#include <array>
#include <cstdint>

#include "framework/backend/plans/window.hpp"
#include "framework/core/tensor/tensor.hpp"

namespace ember::detail {

/// The geometry that ties three tensors together:
///
///     input   [batch, groups * channels, input extents]
///     weight  [groups * filters, channels, kernel extents]
///     output  [batch, groups * filters, output extents]
struct Convolution {
  /// The tensor that a kernel computes from the other two. For the input or the weight that is its
  /// gradient, and the output stands for the output's.
  enum class Unknown : std::uint8_t { output, input, weight };

  std::int64_t batch = 1;
  std::int64_t groups = 1;
  std::int64_t channels = 1;  ///< of the input, in each group
  std::int64_t filters = 1;   ///< the channels of the output, in each group
  int rank = 0;               ///< the tensors have the last `rank` of the axes
  std::array<WindowAxis, max_window_axes> axes = {};

  [[nodiscard]] Shape input_shape() const {
    return with_extents({batch, groups * channels}, &WindowAxis::input);
  }
  [[nodiscard]] Shape weight_shape() const {
    return with_extents({groups * filters, channels}, &WindowAxis::kernel);
  }
  [[nodiscard]] Shape output_shape() const {
    return with_extents({batch, groups * filters}, &WindowAxis::output);
  }

  /// The elements in one channel of each tensor.
  [[nodiscard]] std::int64_t inputs() const { return volume(&WindowAxis::input); }
  [[nodiscard]] std::int64_t taps() const { return volume(&WindowAxis::kernel); }
  [[nodiscard]] std::int64_t outputs() const { return volume(&WindowAxis::output); }

  /// The product of one number over the axes.
  [[nodiscard]] std::int64_t volume(std::int64_t WindowAxis::* number) const {
    return axes[0].*number * axes[1].*number * axes[2].*number;
  }

  [[nodiscard]] Shape with_extents(Shape shape, std::int64_t WindowAxis::* extent) const {
    for (int i = max_window_axes - rank; i < max_window_axes; ++i) shape.push_back(axes[i].*extent);
    return shape;
  }
};

/// The tensors of a convolution, of one float dtype. The unknown one is contiguous.
struct ConvolutionTensors {
  Tensor input;
  Tensor weight;
  Tensor output;
  /// Undefined, or added to each channel of an unknown output or input.
  Tensor bias = {};
};

}  // namespace ember::detail
