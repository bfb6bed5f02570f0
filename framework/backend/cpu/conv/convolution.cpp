// The dtypes and layouts of a convolution, and the choice of its algorithm.

#include <algorithm>
#include <array>

#include "framework/backend/common/convolution_results.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/cpu/conv/algorithms.hpp"
#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/cpu/gemm/bfloat16_unit.hpp"
#include "framework/core/memory/allocator.hpp"

namespace ember::detail::cpu {
namespace {

using Unknown = Convolution::Unknown;

/// Tensors that are not contiguous go through in slices of about this many elements.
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

/// The dot product of bfloat16 doubles the speed of im2col alone, which then beats the other
/// algorithms wherever its products fill their tiles.
template <class S>
bool prefers_im2col(const Convolution& plan) {
  return std::same_as<S, BFloat16> && bfloat16_unit() != BFloat16Unit::none && plan.filters >= 16 &&
         plan.channels * plan.taps() >= 16;
}

/// Whether some but not all of a channel's taps are zero in every filter, or a filter's in every
/// channel, as in a causal convolution. Winograd's algorithm would add what lies under those taps
/// and subtract it again, which rounds.
template <class S>
bool has_masked_tap(const Convolution& plan, const S* weight) {
  const std::int64_t taps = plan.taps();
  const auto is_partly_masked = [&](const S* kernel, std::int64_t count, std::int64_t stride) {
    std::int64_t masked = 0;
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      std::int64_t zeros = 0;
      while (zeros < count && Widened<S>(kernel[zeros * stride + tap]) == 0) ++zeros;
      masked += zeros == count ? 1 : 0;
    }
    return masked > 0 && masked < taps;
  };
  const std::int64_t filter = plan.channels * taps;
  for (std::int64_t group = 0; group < plan.groups; ++group, weight += plan.filters * filter) {
    for (std::int64_t c = 0; c < plan.channels; ++c) {
      if (is_partly_masked(weight + c * taps, plan.filters, filter)) return true;
    }
    for (std::int64_t f = 0; f < plan.filters; ++f) {
      if (is_partly_masked(weight + f * filter, plan.channels, taps)) return true;
    }
  }
  return false;
}

template <class S>
void forward(const Convolution& plan, const S* input, const S* weight, const Widened<S>* bias,
             S* output) {
  if (prefers_im2col<S>(plan)) return forward_im2col(plan, input, weight, bias, output);
  if (suits_winograd(plan) && !has_masked_tap(plan, weight) &&
      forward_winograd(plan, input, weight, bias, output))
    return;
  if (suits_direct(plan, undilated)) {
    return forward_direct(plan, undilated, input, weight, bias, output);
  }
  forward_im2col(plan, input, weight, bias, output);
}

/// The convolution whose output is the gradient of this one's input. Its own input is this one's
/// output, spaced by the strides. Its padding may be negative.
Convolution transposed_convolution(Convolution plan) {
  std::swap(plan.channels, plan.filters);
  for (WindowAxis& axis : plan.axes) {
    std::swap(axis.input, axis.output);
    axis.stride = 1;
    axis.padding = axis.span() - 1 - axis.padding;
    axis.padding_after = axis.span() - 1 - axis.padding_after;
  }
  return plan;
}

/// The weight of `transposed_convolution(plan)`: channels and filters swapped, and the kernels
/// flipped.
template <class T>
void flip_weight(const Convolution& plan, const T* weight, T* to) {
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

template <class S>
void backward_data(const Convolution& plan, const S* output, const S* weight,
                   const Widened<S>* bias, S* input) {
  if (prefers_im2col<S>(plan)) return backward_data_im2col(plan, output, weight, bias, input);
  const Convolution transposed = transposed_convolution(plan);
  const InputDilation input_dilation{plan.axes[0].stride, plan.axes[1].stride, plan.axes[2].stride};
  const bool winograd =
      input_dilation == undilated && suits_winograd(transposed) && !has_masked_tap(plan, weight);
  const bool direct = suits_direct(transposed, input_dilation);
  const std::int64_t size = plan.weight_shape().numel();
  // That convolution has terms that the gradient lacks: zeros times the weight.
  if ((winograd || direct) && all_finite(weight, size)) {
    const Scratch<S> flipped(size);
    flip_weight(plan, weight, flipped.data());
    if (winograd && forward_winograd(transposed, output, flipped.data(), bias, input)) return;
    if (direct)
      return forward_direct(transposed, input_dilation, output, flipped.data(), bias, input);
  }
  backward_data_im2col(plan, output, weight, bias, input);
}

template <class S>
void backward_weight(const Convolution& plan, const S* input, const S* output, Widened<S>* weight) {
  if (prefers_im2col<S>(plan)) return backward_weight_im2col(plan, input, output, weight);
  if (suits_winograd(plan) && backward_weight_winograd(plan, input, output, weight)) return;
  if (suits_direct(plan, undilated)) return backward_weight_direct(plan, input, output, weight);
  backward_weight_im2col(plan, input, output, weight);
}

/// Takes contiguous tensors of S, but for the bias and an unknown weight, which are widened. It
/// adds to the latter.
template <class S, class T = Widened<S>>
void convolve_contiguous(const Convolution& plan, Unknown unknown,
                         const ConvolutionTensors& tensors) {
  S* input = tensors.input.data<S>();
  S* output = tensors.output.data<S>();
  const T* bias = tensors.bias.data_or_null<T>();
  switch (unknown) {
    case Unknown::output: return forward(plan, input, tensors.weight.data<S>(), bias, output);
    case Unknown::input: return backward_data(plan, output, tensors.weight.data<S>(), bias, input);
    case Unknown::weight: return backward_weight(plan, input, output, tensors.weight.data<T>());
  }
}

}  // namespace

void CpuBackend::convolve(const Convolution& plan, Unknown unknown,
                          const ConvolutionTensors& tensors) {
  const auto& [input, weight, output, bias] = tensors;
  if (solve_if_empty(unknown, tensors)) return;
  const bool ready = input.is_contiguous() && output.is_contiguous();
  const std::int64_t images =
      ready ? plan.batch
            : ceil_div(slice_elements, std::max(input.numel(), output.numel()) / plan.batch);

  Convolution part = simplified(plan);
  const DType wide = widened(input.dtype());
  const bool widens_weight = unknown == Unknown::weight && weight.dtype() != wide;
  ConvolutionTensors slice{{},
                           widens_weight ? weight.empty_like(wide) : contiguous(weight),
                           {},
                           bias.defined() ? contiguous(bias, wide) : bias};
  if (unknown == Unknown::weight) fill(slice.weight, 0);
  for (std::int64_t first = 0; first < plan.batch; first += images) {
    part.batch = std::min(images, plan.batch - first);
    slice.input = contiguous(input.narrow(0, first, part.batch));
    slice.output = contiguous(output.narrow(0, first, part.batch));
    dispatch_floating("convolve", input.dtype(),
                      [&]<class S>() { convolve_contiguous<S>(part, unknown, slice); });
  }
  if (widens_weight) copy_into(slice.weight, weight);
}

}  // namespace ember::detail::cpu
