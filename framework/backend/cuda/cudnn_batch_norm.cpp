#include "framework/backend/cuda/cudnn_descriptors.hpp"

namespace ember::detail::cuda {
namespace {

using Kind = Normalization::Kind;

constexpr cudnnBatchNormMode_t by_channel = CUDNN_BATCHNORM_SPATIAL;
/// Some of cuDNN's kernels give each item a block along a grid's second axis.
constexpr std::int64_t largest_batch = 65535;

std::int64_t set_size(const Normalization& plan) { return plan.input.numel() / plan.groups; }

Tensor per_channel(const Normalization& plan, double value) {
  return filled({plan.groups}, value, plan.input.dtype(), plan.input.device());
}

/// cuDNN has no optional parameters.
Tensor or_all(const Tensor& parameter, const Normalization& plan, double value) {
  return parameter.defined() ? plain(parameter) : per_channel(plan, value);
}

struct Descriptors {
  explicit Descriptors(const Tensor& input)
      : items(describe_tensor({input.size(0), input.size(1), input.size(2), 1}, input.dtype())),
        channels(describe_tensor({1, input.size(1), 1, 1}, input.dtype())),
        one(1, input.dtype()),
        zero(0, input.dtype()) {}

  CudnnOwned<cudnnTensorDescriptor_t> items;
  CudnnOwned<cudnnTensorDescriptor_t> channels;
  Factor one;
  Factor zero;
};

}  // namespace

bool cudnn_can_normalize(const Normalization& plan) {
  return plan.spans_batch() && plan.eps >= CUDNN_BN_MIN_EPSILON && set_size(plan) > 1 &&
         plan.input.size(0) <= largest_batch && plan.input.numel() <= cudnn_limit &&
         is_plain(plan.input);
}

bool cudnn_can_normalize(const Normalization& plan, const NormalizationGradients& gradients) {
  return cudnn_can_normalize(plan) && plan.kind == Kind::batch && gradients.input.defined() &&
         is_plain(gradients.upstream);
}

void cudnn_normalize(Queue& queue, const Normalization& plan, const Tensor& out) {
  const Descriptors d(plan.input);
  const Tensor weight = or_all(plan.weight, plan, 1);
  const Tensor bias = or_all(plan.bias, plan, 0);
  const Exclusive<Cudnn> cudnn(queue);
  if (plan.kind == Kind::fixed) {
    EMBER_CUDNN(cudnnBatchNormalizationForwardInference, cudnn->handle, by_channel, d.one.get(),
                d.zero.get(), d.items.get(), plan.input.bytes(), d.items.get(), out.bytes(),
                d.channels.get(), weight.bytes(), bias.bytes(), plain(plan.mean).bytes(),
                plain(plan.variance).bytes(), plan.eps);
    return;
  }
  // With a factor of 1, running statistics become this batch's. The saved ones would not do:
  // taking eps out of them again loses a small variance.
  fill(plan.mean, 0);
  fill(plan.variance, 0);
  EMBER_CUDNN(cudnnBatchNormalizationForwardTraining, cudnn->handle, by_channel, d.one.get(),
              d.zero.get(), d.items.get(), plan.input.bytes(), d.items.get(), out.bytes(),
              d.channels.get(), weight.bytes(), bias.bytes(), 1.0, plan.mean.bytes(),
              plan.variance.bytes(), plan.eps, nullptr, nullptr);
  const auto count = static_cast<double>(set_size(plan));
  map_into(plan.variance, Map::mul, {plan.variance, (count - 1) / count});  // Bessel's correction
}

void cudnn_normalize_backward(Queue& queue, const Normalization& plan,
                              const NormalizationGradients& gradients) {
  const Descriptors d(plan.input);
  const Tensor weight = or_all(plan.weight, plan, 1);
  const Tensor inverse_deviation = plan.variance.empty_like(plan.variance.dtype());
  map_into(inverse_deviation, Map::add, {plan.variance, plan.eps});
  map_into(inverse_deviation, Map::rsqrt, {inverse_deviation});
  const Tensor of_bias = weight.empty_like(weight.dtype());  // its own row may not be aligned
  const Exclusive<Cudnn> cudnn(queue);
  EMBER_CUDNN(cudnnBatchNormalizationBackward, cudnn->handle, by_channel, d.one.get(), d.zero.get(),
              d.one.get(), d.zero.get(), d.items.get(), plan.input.bytes(), d.items.get(),
              gradients.upstream.bytes(), d.items.get(), gradients.input.bytes(), d.channels.get(),
              weight.bytes(), gradients.affine.bytes(), of_bias.bytes(), plan.eps,
              plain(plan.mean).bytes(), inverse_deviation.bytes());
  copy_into(of_bias, gradients.affine.select(0, 1));
}

}  // namespace ember::detail::cuda
