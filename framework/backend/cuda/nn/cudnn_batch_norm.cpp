// Only the gradients: cuDNN does not promise that a constant channel normalises to exactly 0.

#include "framework/backend/cuda/runtime/cudnn_descriptors.hpp"

namespace ember::detail::cuda {
namespace {

using Kind = Normalization::Kind;

constexpr cudnnBatchNormMode_t by_channel = CUDNN_BATCHNORM_SPATIAL;
/// Some of cuDNN's kernels give each item a block along a grid's second axis.
constexpr std::int64_t largest_batch = 65535;

std::int64_t set_size(const Normalization& plan) { return plan.input.numel() / plan.groups; }

struct Descriptors {
  explicit Descriptors(const Tensor& input)
      : items(describe_tensor({input.size(0), input.size(1), input.size(2), 1}, input.dtype())),
        channels(describe_tensor({1, input.size(1), 1, 1}, widened(input.dtype()))),
        one(1, input.dtype()),
        zero(0, input.dtype()) {}

  CudnnOwned<cudnnTensorDescriptor_t> items;
  CudnnOwned<cudnnTensorDescriptor_t> channels;
  ScalingFactor one;
  ScalingFactor zero;
};

}  // namespace

bool cudnn_can_normalize(const Normalization& plan, const NormalizationGradients& gradients) {
  return plan.kind == Kind::batch && plan.eps >= CUDNN_BN_MIN_EPSILON && set_size(plan) > 1 &&
         plan.input.size(0) <= largest_batch && plan.input.numel() <= cudnn_limit &&
         is_aligned_contiguous(plan.input) && gradients.input.defined() &&
         is_aligned_contiguous(gradients.upstream);
}

void cudnn_normalize_backward(Queue& queue, const Normalization& plan,
                              const NormalizationGradients& gradients) {
  const Descriptors d(plan.input);
  const Tensor weight = plan.weight.defined()
                            ? aligned_contiguous(plan.weight)
                            : filled({plan.groups}, 1, plan.mean.dtype(), plan.input.device());
  const Tensor inverse_std = plan.variance.empty_like(plan.variance.dtype());
  map_into(inverse_std, Map::add, {plan.variance, plan.eps});
  map_into(inverse_std, Map::rsqrt, {inverse_std});
  const Tensor grad_bias = weight.empty_like(weight.dtype());  // its own row may not be aligned
  const LockedHandle<Cudnn> cudnn(queue);
  EMBER_CUDNN(cudnnBatchNormalizationBackward, cudnn->handle, by_channel, d.one.get(), d.zero.get(),
              d.one.get(), d.zero.get(), d.items.get(), plan.input.bytes(), d.items.get(),
              gradients.upstream.bytes(), d.items.get(), gradients.input.bytes(), d.channels.get(),
              weight.bytes(), gradients.affine.bytes(), grad_bias.bytes(), plan.eps,
              aligned_contiguous(plan.mean).bytes(), inverse_std.bytes());
  copy_into(grad_bias, gradients.affine.select(0, 1));
}

}  // namespace ember::detail::cuda
