// Brings any convolution into a form that cuDNN takes.

#include "framework/backend/cuda/conv/convolution.hpp"

#include <algorithm>

#include "framework/backend/common/convolution_results.hpp"
#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/runtime/cudnn.hpp"
#include "framework/backend/cuda/runtime/vendor.hpp"
#include "framework/backend/gpu_settings.hpp"
#include "framework/core/fail.hpp"

namespace ember::detail::cuda {
namespace {

using Unknown = Convolution::Unknown;

/// cuDNN pads both ends alike, and derives the number of windows. Where that gives another number,
/// the padding becomes part of the input, which then ends with the last window. That is so for an
/// even kernel with padding "same", and for an output padding that reaches the stride.
WindowAxis for_cudnn(WindowAxis axis) {
  if (axis.kernel == 1) axis.dilation = 1;
  const std::int64_t slack = axis.input + 2 * axis.padding - axis.span();
  if (slack < 0 || slack / axis.stride + 1 != axis.output) {
    axis.input = (axis.output - 1) * axis.stride + axis.span();
    axis.padding = 0;
  } else if (axis.output == 1) {
    axis.stride = std::min(axis.stride, slack + 1);
  }
  axis.padding_after = axis.padding;
  return axis;
}

/// The region that `input` shares with its explicitly padded copy, as a view of each.
std::pair<Tensor, Tensor> common_part(const Convolution& plan, Tensor input,
                                      const Convolution& padded, Tensor padded_input) {
  for (int dim = 2; dim < input.dim(); ++dim) {
    const int axis = max_window_axes + dim - input.dim();
    const std::int64_t start =
        std::min(plan.axes[axis].padding - padded.axes[axis].padding, padded_input.size(dim));
    const std::int64_t length = std::min(input.size(dim), padded_input.size(dim) - start);
    input = input.narrow(dim, 0, length);
    padded_input = padded_input.narrow(dim, start, length);
  }
  return {input, padded_input};
}

/// A tensor as cuDNN takes it. The values of an unknown one are not copied.
Tensor prepared(const Tensor& tensor, DType dtype, bool is_unknown) {
  if (tensor.dtype() == dtype && is_aligned_contiguous(tensor)) return tensor;
  Tensor made = tensor.empty_like(dtype);
  if (!is_unknown) copy_into(tensor, made);
  return made;
}

void add_bias(const Tensor& bias, const Tensor& result) {
  if (bias.defined()) map_into(result, Map::add, {result, by_channel(bias, result)});
}

/// Convolves one slice of the batch, if cuDNN can. The weight is already prepared.
bool convolve_slice(Queue& queue, const Convolution& plan, const CudnnConvolution& call,
                    const ConvolutionTensors& tensors) {
  const auto& [input, weight, output, bias] = tensors;
  const bool is_backward_data = call.unknown == Unknown::input;
  const bool is_padded = !std::ranges::equal(plan.axes, call.plan.axes, [](auto& a, auto& b) {
    return a.input == b.input && a.padding == b.padding;
  });
  const Tensor x = is_padded ? filled(call.plan.input_shape(), 0, weight.dtype(), weight.device())
                             : prepared(input, weight.dtype(), is_backward_data);
  const Tensor y = prepared(output, weight.dtype(), call.unknown == Unknown::output);
  const auto [inside, in_padded] = common_part(plan, input, call.plan, x);
  if (is_padded && !is_backward_data) copy_into(inside, in_padded);

  if (!cudnn_convolve(queue, call, {x, weight, y})) return false;

  if (call.unknown == Unknown::output) {
    add_bias(bias, y);
    deliver(y, output);
  } else if (is_backward_data) {
    if (inside.numel() < input.numel()) fill_with_bias(input, bias);
    add_bias(bias, in_padded);
    deliver(in_padded, inside);
  }
  return true;
}

/// The same for the whole batch, with operands of `dtype`.
bool convolve_as(DType dtype, Queue& queue, const Convolution& plan, Unknown unknown,
                 const ConvolutionTensors& tensors, std::int64_t max_elements) {
  const auto& [input, weight, output, bias] = tensors;
  // TF32 holds 16-bit floats exactly, so they get tensor cores when widened too.
  CudnnConvolution call{plan, unknown, dtype != input.dtype() || allow_tf32(), false};
  std::ranges::transform(plan.axes, call.plan.axes.begin(), for_cudnn);

  const std::int64_t image = plan.groups * std::max(plan.channels * call.plan.inputs(),
                                                    plan.filters * call.plan.outputs());
  const std::int64_t images = std::max<std::int64_t>(max_elements / image, 1);
  // The slices' shares of the weight's gradient must not add up in 16 bits.
  if (unknown == Unknown::weight && images < plan.batch && dtype != widened(dtype)) return false;

  const Tensor ready_weight = prepared(weight, dtype, unknown == Unknown::weight);
  for (std::int64_t first = 0; first < plan.batch; first += images) {
    call.plan.batch = std::min(images, plan.batch - first);
    call.adds = unknown == Unknown::weight && first > 0;
    const ConvolutionTensors slice{input.narrow(0, first, call.plan.batch), ready_weight,
                                   output.narrow(0, first, call.plan.batch), bias};
    if (!convolve_slice(queue, plan, call, slice)) return false;
  }
  if (unknown == Unknown::weight) deliver(ready_weight, weight);
  return true;
}

}  // namespace

void convolve_in_slices(Queue& queue, const Convolution& plan, Unknown unknown,
                        const ConvolutionTensors& tensors, std::int64_t max_elements) {
  if (solve_if_empty(unknown, tensors)) return;
  const DType own = tensors.input.dtype();
  const auto succeeds = [&](DType dtype) {
    return convolve_as(dtype, queue, plan, unknown, tensors, max_elements);
  };
  if (succeeds(own) || (own != widened(own) && succeeds(widened(own)))) return;
  fail("cuDNN has no deterministic algorithm for a {} convolution of {} by {}", own,
       plan.input_shape(), plan.weight_shape());
}

void CudaBackend::convolve(const Convolution& plan, Unknown unknown,
                           const ConvolutionTensors& tensors) {
  convolve_in_slices(queue_, plan, unknown, tensors, cudnn_limit);
}

}  // namespace ember::detail::cuda
