// Brings any convolution into a form that cuDNN takes.

#include "framework/backend/cuda/convolution.hpp"

#include <algorithm>

#include "framework/backend/convolution_results.hpp"
#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/cudnn.hpp"
#include "framework/backend/cuda/vendor.hpp"
#include "framework/backend/gpu_settings.hpp"

namespace ember::detail::cuda {
namespace {

using Unknown = Convolution::Unknown;

/// cuDNN pads both ends alike, and derives the number of windows. Where that gives another number,
/// the padding becomes part of the input, which then ends with the last window. That is so for an
/// even kernel with padding "same", and for an output padding that reaches the stride.
WindowAxis for_cudnn(WindowAxis axis) {
  if (axis.kernel == 1) axis.dilation = 1;
  const std::int64_t room = axis.input + 2 * axis.padding - axis.span();
  if (room < 0 || room / axis.stride + 1 != axis.output) {
    axis.input = (axis.output - 1) * axis.stride + axis.span();
    axis.padding = 0;
  } else if (axis.output == 1) {
    axis.stride = std::min(axis.stride, room + 1);
  }
  axis.padding_after = axis.padding;
  return axis;
}

/// The elements that an input of `plan` has in common with one of `framed`, in each of the two.
std::pair<Tensor, Tensor> common_part(const Convolution& plan, Tensor input,
                                      const Convolution& framed, Tensor frame) {
  for (int dim = 2; dim < input.dim(); ++dim) {
    const int axis = max_window_axes + dim - input.dim();
    const std::int64_t start =
        std::min(plan.axes[axis].padding - framed.axes[axis].padding, frame.size(dim));
    const std::int64_t length = std::min(input.size(dim), frame.size(dim) - start);
    input = input.narrow(dim, 0, length);
    frame = frame.narrow(dim, start, length);
  }
  return {input, frame};
}

/// A tensor as cuDNN takes it. The values of an unknown one are not copied.
Tensor prepared(const Tensor& tensor, DType dtype, bool is_unknown) {
  if (tensor.dtype() == dtype && is_plain(tensor)) return tensor;
  Tensor made = tensor.empty_like(dtype);
  if (!is_unknown) copy_into(tensor, made);
  return made;
}

void add_bias(const Tensor& bias, const Tensor& result) {
  if (bias.defined()) map_into(result, Map::add, {result, by_channel(bias, result)});
}

/// Some of the images. The weight is already prepared.
void convolve_slice(Queue& queue, const Convolution& plan, const CudnnConvolution& call,
                    const ConvolutionTensors& tensors) {
  const auto& [input, weight, output, bias] = tensors;
  const bool finds_input = call.unknown == Unknown::input;
  const bool is_framed = !std::ranges::equal(plan.axes, call.plan.axes, [](auto& a, auto& b) {
    return a.input == b.input && a.padding == b.padding;
  });
  const Tensor x = is_framed ? filled(call.plan.input_shape(), 0, weight.dtype(), weight.device())
                             : prepared(input, weight.dtype(), finds_input);
  const Tensor y = prepared(output, weight.dtype(), call.unknown == Unknown::output);
  const auto [inside, in_frame] = common_part(plan, input, call.plan, x);
  if (is_framed && !finds_input) copy_into(inside, in_frame);

  cudnn_convolve(queue, call, {x, weight, y});

  if (call.unknown == Unknown::output) {
    add_bias(bias, y);
    deliver(y, output);
  } else if (finds_input) {
    if (inside.numel() < input.numel()) fill_with_bias(input, bias);
    add_bias(bias, in_frame);
    deliver(in_frame, inside);
  }
}

}  // namespace

void convolve_in_slices(Queue& queue, const Convolution& plan, Unknown unknown,
                        const ConvolutionTensors& tensors, std::int64_t most_elements) {
  const auto& [input, weight, output, bias] = tensors;
  if (solve_if_empty(unknown, tensors)) return;
  // bfloat16 goes through float32. TF32 holds it exactly, so it still gets tensor cores.
  const bool widens = input.dtype() == DType::bfloat16;
  const Tensor ready_weight =
      prepared(weight, widens ? DType::float32 : weight.dtype(), unknown == Unknown::weight);
  CudnnConvolution call{plan, unknown, widens || allow_tf32(), false};
  std::ranges::transform(plan.axes, call.plan.axes.begin(), for_cudnn);

  const std::int64_t image = plan.groups * std::max(plan.channels * call.plan.inputs(),
                                                    plan.filters * call.plan.outputs());
  const std::int64_t images = std::max<std::int64_t>(most_elements / image, 1);
  for (std::int64_t first = 0; first < plan.batch; first += images) {
    call.plan.batch = std::min(images, plan.batch - first);
    call.adds = unknown == Unknown::weight && first > 0;
    convolve_slice(queue, plan, call,
                   {input.narrow(0, first, call.plan.batch), ready_weight,
                    output.narrow(0, first, call.plan.batch), bias});
  }
  if (unknown == Unknown::weight) deliver(ready_weight, weight);
}

void CudaBackend::convolve(const Convolution& plan, Unknown unknown,
                           const ConvolutionTensors& tensors) {
  convolve_in_slices(queue_, plan, unknown, tensors, cudnn_limit);
}

}  // namespace ember::detail::cuda
