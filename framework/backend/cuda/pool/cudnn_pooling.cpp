#include <algorithm>

#include "framework/backend/cuda/runtime/cudnn_descriptors.hpp"

namespace ember::detail::cuda {
namespace {

using Kind = Pooling::Kind;

cudnnPoolingMode_t mode_of(const Pooling& plan) {
  if (plan.kind == Kind::max) return CUDNN_POOLING_MAX_DETERMINISTIC;
  return plan.kind == Kind::sum || plan.count_padding ? CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING
                                                      : CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING;
}

/// cuDNN has no sums, so they are means times this.
double scale_of(const Pooling& plan) {
  if (plan.kind != Kind::sum) return 1;
  double scale = 1 / static_cast<double>(plan.divisor);
  for (const WindowAxis& axis : plan.axes) scale *= static_cast<double>(axis.kernel);
  return scale;
}

struct Descriptors {
  Descriptors(const Pooling& plan, std::int64_t planes, DType dtype)
      : whole(describe_tensor(numbers_of(cudnn_axes(plan.axes), &WindowAxis::input, {1, planes}),
                              dtype)),
        pooled(describe_tensor(numbers_of(cudnn_axes(plan.axes), &WindowAxis::output, {1, planes}),
                               dtype)),
        windows(create(EMBER_IMPORTED(cudnn, cudnnCreatePoolingDescriptor),
                       EMBER_IMPORTED(cudnn, cudnnDestroyPoolingDescriptor))),
        alpha(scale_of(plan), dtype),
        beta(0, dtype) {
    const auto axes = cudnn_axes(plan.axes);
    const auto each = [&](std::int64_t WindowAxis::* number) {
      return as_ints(numbers_of(axes, number));
    };
    EMBER_CUDNN(cudnnSetPoolingNdDescriptor, windows.get(), mode_of(plan), CUDNN_PROPAGATE_NAN,
                static_cast<int>(axes.size()), each(&WindowAxis::kernel).data(),
                each(&WindowAxis::padding).data(), each(&WindowAxis::stride).data());
  }

  CudnnOwned<cudnnTensorDescriptor_t> whole;
  CudnnOwned<cudnnTensorDescriptor_t> pooled;
  CudnnOwned<cudnnPoolingDescriptor_t> windows;
  ScalingFactor alpha;
  ScalingFactor beta;
};

}  // namespace

bool cudnn_can_pool(const Pooling& plan, const Tensor& whole, const Tensor& pooled) {
  // It has neither dilation nor a last window that hangs over the padding.
  const auto fits = [](const WindowAxis& axis) {
    const std::int64_t padded = axis.input + 2 * axis.padding;
    return axis.dilation == 1 && axis.padding == axis.padding_after &&
           std::max(padded, axis.stride) <= cudnn_limit &&
           (axis.output - 1) * axis.stride + axis.kernel <= padded;
  };
  return !plan.adaptive && std::ranges::all_of(plan.axes, fits) && is_aligned_contiguous(whole) &&
         is_aligned_contiguous(pooled) && std::max(whole.numel(), pooled.numel()) <= cudnn_limit;
}

void cudnn_pool(Queue& queue, const Pooling& plan, const Tensor& input, const Tensor& out) {
  const Descriptors d(plan, out.numel() / plan.output_plane(), out.dtype());
  const LockedHandle<Cudnn> cudnn(queue);
  EMBER_CUDNN(cudnnPoolingForward, cudnn->handle, d.windows.get(), d.alpha.get(), d.whole.get(),
              input.bytes(), d.beta.get(), d.pooled.get(), out.bytes());
}

void cudnn_pool_backward(Queue& queue, const Pooling& plan, const Tensor& gradient,
                         const Tensor& out) {
  const Descriptors d(plan, gradient.numel() / plan.output_plane(), out.dtype());
  const LockedHandle<Cudnn> cudnn(queue);
  // A mean's gradient reads neither the forward input nor its result, so the gradients stand in.
  EMBER_CUDNN(cudnnPoolingBackward, cudnn->handle, d.windows.get(), d.alpha.get(), d.pooled.get(),
              gradient.bytes(), d.pooled.get(), gradient.bytes(), d.whole.get(), out.bytes(),
              d.beta.get(), d.whole.get(), out.bytes());
}

}  // namespace ember::detail::cuda
