#include "framework/ops/nn/pool_geometry.hpp"

#include <algorithm>
#include <cstdlib>

#include "framework/core/fail.hpp"

namespace ember::detail {
namespace {

/// The options, with a number for each axis.
struct Windows {
  Windows(const char* operation, int axes, const Spatial& kernel_size,
          const MaxPoolOptions& options)
      : kernel(per_axis(operation, "kernel_size", kernel_size, axes, 1)),
        stride(options.stride.empty() ? kernel
                                      : per_axis(operation, "stride", options.stride, axes, 1)),
        padding(per_axis(operation, "padding", options.padding, axes, 0)),
        dilation(per_axis(operation, "dilation", options.dilation, axes, 1)) {}

  /// `dim` counts from the end.
  [[nodiscard]] WindowAxis along(int dim) const {
    return {.kernel = kernel[dim],
            .stride = stride[dim],
            .padding = padding[dim],
            .padding_after = padding[dim],
            .dilation = dilation[dim]};
  }

  Spatial kernel;
  Spatial stride;
  Spatial padding;
  Spatial dilation;
};

void check_windows_hold_input(const char* operation, int dim, const WindowAxis& axis) {
  const auto check = [&](std::int64_t window) {
    if (axis.taps_inside(window).size() > 0) return;
    fail(
        "{}: dimension {} has extent {}, with kernel {}, stride {}, padding {}, dilation {}: "
        "window {} holds no input element",
        operation, dim, axis.input, axis.kernel, axis.stride, axis.padding, axis.dilation, window);
  };
  check(0);
  check(axis.output - 1);
  if (axis.dilation <= axis.input || axis.kernel == 1) return;
  // Taps may step over the input. If more windows than elements do not, their pattern repeats.
  for (std::int64_t w = 1; w < std::min(axis.output, axis.input + 1); ++w) check(w);
}

/// Makes `axis` the innermost, unless it changes nothing: then it costs nothing either.
void append(Pooling& plan, const WindowAxis& axis) {
  if (axis.input == 1 && axis.output == 1 && axis.kernel == 1) return;
  plan.axes = {plan.axes[1], plan.axes[2], axis};
}

/// Adaptive windows are equal and evenly spaced if the extents divide, or leave one element over.
bool slides(const WindowAxis& axis) {
  return axis.output > 0 && axis.input >= axis.output && axis.input % axis.output <= 1;
}

}  // namespace

PoolGeometry sliding_windows(const char* operation, int axes, const Shape& input,
                             const Spatial& kernel, const MaxPoolOptions& options) {
  const Windows windows(operation, axes, kernel, options);
  PoolGeometry geometry{{}, axes, input, input};
  for (int dim = -axes; dim < 0; ++dim) {
    WindowAxis axis = windows.along(dim);
    axis.input = input[dim];
    axis = slide(operation, input.size() + dim, axis, options.ceil_mode);
    check_windows_hold_input(operation, input.size() + dim, axis);
    geometry.output[dim] = axis.output;
    append(geometry.plan, axis);
  }
  return geometry;
}

PoolGeometry adaptive_windows(const char* operation, int axes, const Shape& input,
                              const Spatial& output_size) {
  const Spatial sizes = per_axis(operation, "output_size", output_size, axes, 0);
  PoolGeometry geometry{{}, axes, input, input};
  for (int dim = -axes; dim < 0; ++dim) {
    if (input[dim] == 0) {
      fail("{}: the input has shape {}, so a window would hold no element", operation, input);
    }
    if (std::int64_t product = 0; __builtin_mul_overflow(input[dim], sizes[dim], &product)) {
      fail("{}: the positions of {} windows on {} elements overflow a 64-bit integer", operation,
           sizes[dim], input[dim]);
    }
    geometry.output[dim] = sizes[dim];
    append(geometry.plan, {.input = input[dim], .output = sizes[dim]});
  }
  geometry.plan.adaptive = !std::ranges::all_of(geometry.plan.axes, slides);
  if (geometry.plan.adaptive) return geometry;
  for (WindowAxis& axis : geometry.plan.axes) {
    axis.stride = axis.input / axis.output;
    axis.kernel = axis.stride + axis.input % axis.output;
  }
  return geometry;
}

Shape unpooled_shape(const char* operation, int axes, const Shape& pooled, const Spatial& kernel,
                     const MaxUnpoolOptions& options) {
  const Windows windows(operation, axes, kernel, {options.stride, options.padding});
  const Shape& wanted = options.output_size;
  if (!wanted.empty() && wanted.size() != axes && wanted.size() != pooled.size()) {
    fail("{}: output_size is {}; expected {} or {} extents", operation, wanted, axes,
         pooled.size());
  }
  Shape shape = pooled;
  for (int dim = -axes; dim < 0; ++dim) {
    WindowAxis axis = windows.along(dim);
    axis.output = pooled[dim];
    shape[dim] = slide_transposed(operation, pooled.size() + dim, axis, 0).input;
    if (wanted.empty()) continue;
    if (wanted[dim] < 1 || std::abs(wanted[dim] - shape[dim]) >= axis.stride) {
      fail("{}: output_size is {}; expected an extent within {} of {} where it has {}", operation,
           wanted, axis.stride - 1, shape[dim], wanted[dim]);
    }
    shape[dim] = wanted[dim];
  }
  return shape;
}

}  // namespace ember::detail
