// The dtypes and layouts of a convolution, and the choice of its route. The arithmetic is in conv/.

#include <algorithm>
#include <array>

#include "framework/backend/convolution_results.hpp"
#include "framework/backend/cpu/conv/routes.hpp"
#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/tensor_ops.hpp"
#include "framework/core/allocator.hpp"

namespace ember::detail::cpu {
namespace {

using Unknown = Convolution::Unknown;

/// Tensors that must be converted or packed first go through in slices of about this many elements.
constexpr std::int64_t slice_elements = 1 << 21;

/// The same convolution with its last axis as long as can be, since vectors run along that one.
Convolution simplified(Convolution plan) {
  std::array<WindowAxis, max_window_axes> axes;
  int first = max_window_axes;
  for (int i = max_window_axes - 1; i >= 0; --i) {
    WindowAxis axis = plan.axes[i];
    if (axis.kernel == 1) axis.dilation = 1;
    if (is_pointwise(axis) && axis.input == 1) continue;
    if (first < max_window_axes && is_pointwise(axis) && is_pointwise(axes[first])) {
      axes[first].output = axes[first].input *= axis.input;
    } else {
      axes[--first] = axis;
    }
  }
  plan.axes = axes;
  plan.rank = max_window_axes;
  return plan;
}

template <class T>
void find_output(const Convolution& plan, const T* input, const T* weight, const T* bias,
                 T* output) {
  if (suits_winograd(plan) && output_by_winograd(plan, input, weight, bias, output)) return;
  if (suits_direct(plan, unspaced)) {
    return output_directly(plan, unspaced, input, weight, bias, output);
  }
  output_by_products(plan, input, weight, bias, output);
}

/// The convolution whose output is the gradient of this one's input. Its own input is this one's
/// output, spaced by the strides. Its padding may be negative.
Convolution mirrored(Convolution plan) {
  std::swap(plan.channels, plan.filters);
  for (WindowAxis& axis : plan.axes) {
    std::swap(axis.input, axis.output);
    axis.stride = 1;
    axis.padding = axis.span() - 1 - axis.padding;
    axis.padding_after = axis.span() - 1 - axis.padding_after;
  }
  return plan;
}

/// The weight of `mirrored(plan)`: channels and filters change places, and the taps are reversed.
template <class T>
void mirror_weight(const Convolution& plan, const T* weight, T* to) {
  const std::int64_t taps = plan.taps();
  for (std::int64_t group = 0; group < plan.groups; ++group) {
    for (std::int64_t c = 0; c < plan.channels; ++c) {
      for (std::int64_t f = 0; f < plan.filters; ++f) {
        const T* kernel = weight + ((group * plan.filters + f) * plan.channels + c) * taps;
        to = std::reverse_copy(kernel, kernel + taps, to);
      }
    }
  }
}

template <class T>
void find_input(const Convolution& plan, const T* output, const T* weight, const T* bias,
                T* input) {
  const Convolution mirror = mirrored(plan);
  const Spacing spacing{plan.axes[0].stride, plan.axes[1].stride, plan.axes[2].stride};
  const bool winograd = spacing == unspaced && suits_winograd(mirror);
  const bool direct = suits_direct(mirror, spacing);
  const std::int64_t size = plan.weight_shape().numel();
  // The mirror image has terms that the gradient lacks: zeros times the weight.
  if ((winograd || direct) && all_finite(weight, size)) {
    const Scratch<T> flipped(size);
    mirror_weight(plan, weight, flipped.data());
    if (winograd && output_by_winograd(mirror, output, flipped.data(), bias, input)) return;
    if (direct) return output_directly(mirror, spacing, output, flipped.data(), bias, input);
  }
  input_by_products(plan, output, weight, bias, input);
}

template <class T>
void add_weight(const Convolution& plan, const T* input, const T* output, T* weight) {
  if (suits_winograd(plan) && add_weight_by_winograd(plan, input, output, weight)) return;
  if (suits_direct(plan, unspaced)) return add_weight_directly(plan, input, output, weight);
  add_weight_by_products(plan, input, output, weight);
}

/// Takes contiguous tensors of T, and adds to an unknown weight.
template <class T>
void convolve_packed(const Convolution& plan, Unknown unknown, const ConvolutionTensors& tensors) {
  T* input = tensors.input.data<T>();
  T* weight = tensors.weight.data<T>();
  T* output = tensors.output.data<T>();
  const T* bias = tensors.bias.data_or_null<T>();
  switch (unknown) {
    case Unknown::output: return find_output(plan, input, weight, bias, output);
    case Unknown::input: return find_input(plan, output, weight, bias, input);
    case Unknown::weight: return add_weight(plan, input, output, weight);
  }
}

/// A tensor as the routes take it. The values of an unknown one are not copied.
Tensor prepared(const Tensor& tensor, DType dtype, bool is_unknown) {
  if (!tensor.defined()) return tensor;
  return is_unknown && tensor.dtype() != dtype ? tensor.empty_like(dtype) : packed(tensor, dtype);
}

}  // namespace

void CpuBackend::convolve(const Convolution& plan, Unknown unknown,
                          const ConvolutionTensors& tensors) {
  const auto& [input, weight, output, bias] = tensors;
  if (solve_if_empty(unknown, tensors)) return;
  const DType dtype = input.dtype() == DType::float64 ? DType::float64 : DType::float32;
  const bool ready = input.dtype() == dtype && input.is_contiguous() && output.is_contiguous();
  const std::int64_t images =
      ready ? plan.batch
            : ceil_div(slice_elements, std::max(input.numel(), output.numel()) / plan.batch);

  Convolution part = simplified(plan);
  const Tensor wide_weight = prepared(weight, dtype, unknown == Unknown::weight);
  const Tensor wide_bias = prepared(bias, dtype, false);
  if (unknown == Unknown::weight) fill(wide_weight, 0);
  for (std::int64_t first = 0; first < plan.batch; first += images) {
    part.batch = std::min(images, plan.batch - first);
    const Tensor inputs = input.narrow(0, first, part.batch);
    const Tensor outputs = output.narrow(0, first, part.batch);
    const ConvolutionTensors slice{prepared(inputs, dtype, unknown == Unknown::input), wide_weight,
                                   prepared(outputs, dtype, unknown == Unknown::output), wide_bias};
    (dtype == DType::float64 ? convolve_packed<double> : convolve_packed<float>)(part, unknown,
                                                                                 slice);
    if (unknown == Unknown::input) deliver(slice.input, inputs);
    if (unknown == Unknown::output) deliver(slice.output, outputs);
  }
  if (unknown == Unknown::weight) deliver(wide_weight, weight);
}

}  // namespace ember::detail::cpu
