#include "framework/nn/normalization.hpp"

#include "framework/autograd/checkpoint.hpp"
#include "framework/core/fail.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/normalization.hpp"

namespace ember::nn {
namespace {

template <class Options>
Variable per_channel(bool present, const Shape& channels, double value, const Options& options) {
  return present ? full(channels, value, {options.dtype, options.device}) : Variable();
}

}  // namespace

template <int Axes>
BatchNorm<Axes>::BatchNorm(std::int64_t num_features, const BatchNormOptions& options)
    : weight(parameter("weight", per_channel(options.affine, num_features, 1, options))),
      bias(parameter("bias", per_channel(options.affine, num_features, 0, options))),
      running_mean(buffer("running_mean",
                          per_channel(options.track_running_stats, num_features, 0, options))),
      running_var(buffer("running_var",
                         per_channel(options.track_running_stats, num_features, 1, options))),
      num_batches_tracked(buffer(
          "num_batches_tracked",
          options.track_running_stats ? zeros({}, {DType::int64, options.device}) : Variable(),
          {.required = false})),
      options_(options) {}

template <int Axes>
Variable BatchNorm<Axes>::operator()(const Variable& x) const {
  return with_hooks([&](const Variable& in) { return normalize(in); }, x);
}

template <int Axes>
Variable BatchNorm<Axes>::normalize(const Variable& x) const {
  if (x.dim() != Axes + 2 && (Axes != 1 || x.dim() != 2)) {
    fail("BatchNorm{}d: expected an input [batch, channels] and {} more dimensions, but got {}",
         Axes, Axes, x.shape());
  }
  const bool tracks = is_training() && options_.track_running_stats;
  const double momentum = options_.momentum ? *options_.momentum
                          : tracks          ? 1 / (num_batches_tracked.item<double>() + 1)
                                            : 0;
  Variable result = batch_norm(
      x, running_mean, running_var,
      {weight, bias, is_training() || !options_.track_running_stats, momentum, options_.eps});
  if (tracks && !is_recomputing()) num_batches_tracked += 1;
  return result;
}

template class BatchNorm<1>;
template class BatchNorm<2>;
template class BatchNorm<3>;

template <int Axes>
InstanceNorm<Axes>::InstanceNorm(std::int64_t num_features, const InstanceNormOptions& options)
    : weight(parameter("weight", per_channel(options.affine, num_features, 1, options))),
      bias(
          parameter("bias", per_channel(options.affine && options.bias, num_features, 0, options))),
      running_mean(buffer("running_mean",
                          per_channel(options.track_running_stats, num_features, 0, options))),
      running_var(buffer("running_var",
                         per_channel(options.track_running_stats, num_features, 1, options))),
      num_batches_tracked(buffer(
          "num_batches_tracked",
          options.track_running_stats ? zeros({}, {DType::int64, options.device}) : Variable(),
          {.required = false})),
      features_(num_features),
      options_(options) {}

template <int Axes>
Variable InstanceNorm<Axes>::operator()(const Variable& x) const {
  return with_hooks([&](const Variable& in) { return normalize(in); }, x);
}

template <int Axes>
Variable InstanceNorm<Axes>::normalize(const Variable& x) const {
  if (x.dim() == Axes + 1) return normalize(x.unsqueeze(0)).squeeze(0);
  if (x.dim() != Axes + 2) {
    fail(
        "InstanceNorm{}d: expected an input [batch, channels] or [channels], and {} more "
        "dimensions, but got {}",
        Axes, Axes, x.shape());
  }
  if (x.size(1) != features_ && !options_.affine && !options_.track_running_stats) {
    detail::warn_once(
        "instance norm channels",
        fmt::format("InstanceNorm{}d: num_features is {}, but the input has {} channels", Axes,
                    features_, x.size(1)));
  }
  return instance_norm(
      x, {running_mean, running_var, weight, bias, is_training() || !options_.track_running_stats,
          options_.momentum, options_.eps});
}

template class InstanceNorm<1>;
template class InstanceNorm<2>;
template class InstanceNorm<3>;

GroupNorm::GroupNorm(std::int64_t num_groups, std::int64_t num_channels,
                     const GroupNormOptions& options)
    : weight(parameter("weight", per_channel(options.affine, num_channels, 1, options))),
      bias(parameter("bias", per_channel(options.affine, num_channels, 0, options))),
      groups_(num_groups),
      eps_(options.eps) {
  if (num_groups < 1 || num_channels % num_groups != 0) {
    fail("GroupNorm: {} channels cannot be divided into {} groups", num_channels, num_groups);
  }
}

Variable GroupNorm::operator()(const Variable& x) const {
  return with_hooks(
      [&](const Variable& in) { return group_norm(in, groups_, {weight, bias, eps_}); }, x);
}

LayerNorm::LayerNorm(const Shape& normalized_shape, const LayerNormOptions& options)
    : weight(parameter("weight",
                       per_channel(options.elementwise_affine, normalized_shape, 1, options))),
      bias(parameter("bias", per_channel(options.elementwise_affine && options.bias,
                                         normalized_shape, 0, options))),
      shape_(normalized_shape),
      eps_(options.eps) {}

Variable LayerNorm::operator()(const Variable& x) const {
  return with_hooks(
      [&](const Variable& in) { return layer_norm(in, shape_, {weight, bias, eps_}); }, x);
}

RMSNorm::RMSNorm(const Shape& normalized_shape, const RMSNormOptions& options)
    : weight(parameter("weight",
                       per_channel(options.elementwise_affine, normalized_shape, 1, options))),
      shape_(normalized_shape),
      eps_(options.eps) {}

Variable RMSNorm::operator()(const Variable& x) const {
  return with_hooks([&](const Variable& in) { return rms_norm(in, shape_, {weight, eps_}); }, x);
}

}  // namespace ember::nn
