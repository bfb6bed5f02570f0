#include "framework/ops/normalization.hpp"

#include <limits>
#include <utility>

#include "framework/autograd/checkpoint.hpp"
#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/record.hpp"
#include "framework/autograd/variable/write.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/plans/normalization.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/math.hpp"
#include "framework/ops/reduce.hpp"

namespace ember {

using namespace detail;

namespace {

using V = const Variable&;
using Kind = Normalization::Kind;

/// How the kernel is to see a call's arguments.
struct Sets {
  Kind kind;
  Shape planes;  ///< [batch, channels, inner]
  std::int64_t groups;
  double eps;
  Shape affine;  ///< of the weight and the bias
  Tensor mean = {};
  Tensor variance = {};

  [[nodiscard]] Normalization plan(V x, V weight, V bias) const {
    const DType dtype = widened(x.dtype());
    const auto elements = [dtype](V given) {
      return given.defined() ? reshaped(contiguous(value_of(given).tensor, dtype), {given.numel()})
                             : Tensor();
    };
    return {kind,
            groups,
            eps,
            reshaped(contiguous(value_of(x).tensor), planes),
            elements(weight),
            elements(bias),
            mean,
            variance};
  }
};

/// In operations that can be differentiated again, for which the statistics are found once more.
Variables composite_norm_gradients(V upstream, V input, V weight, const Sets& sets) {
  const DType dtype = widened(input.dtype());
  const Shape channels{sets.groups, sets.planes[1] / sets.groups, 1};
  const Shape shape{sets.planes[0], channels[0], channels[1], sets.planes[2]};
  const Variable g = upstream.to(dtype).reshape(shape);
  const Variable weighted = weight.defined() ? g * weight.to(dtype).reshape(channels) : g;
  const auto average = [&](V x) {
    return mean(x, sets.kind == Kind::batch ? Dims{0, 2, 3} : Dims{2, 3}, {.keepdim = true});
  };
  const auto centred = [&](V x) { return sets.kind == Kind::rms ? x : x - average(x); };

  const bool is_fixed = sets.kind == Kind::fixed;
  const Variable x = input.to(dtype).reshape(shape);
  const Variable distance = is_fixed ? x - Variable(sets.mean).reshape(channels) : centred(x);
  const Variable factor =
      rsqrt((is_fixed ? Variable(sets.variance).reshape(channels) : average(square(distance))) +
            sets.eps);
  const Variable standard = distance * factor;
  const Variable of_normalized =
      is_fixed ? weighted : centred(weighted) - standard * average(weighted * standard);
  return {(of_normalized * factor).reshape(input.shape()),
          sum_to(g * standard, channels).reshape(sets.affine),
          sum_to(g, channels).reshape(sets.affine)};
}

Variables norm_gradients(V g, const std::vector<bool>& wanted, V x, V weight, const Sets& sets) {
  if (x.numel() == 0) {
    const Variable none = zeros(sets.affine, {x.dtype(), x.device()});
    return {g, none, none};
  }
  if (is_grad_enabled()) return composite_norm_gradients(g, x, weight, sets);
  const Normalization plan = sets.plan(x, weight, {});
  const DType dtype = plan.input.dtype();
  const NormalizationGradients found{
      reshaped(contiguous(value_of(g).tensor, dtype), sets.planes),
      wanted[0] ? plan.input.empty_like(dtype) : Tensor(),
      Tensor::empty({2, sets.planes[1]}, widened(dtype), x.device())};
  backend_for(plan.input).normalize_backward(plan, found);
  return {wanted[0] ? Variable(reshaped(found.input, x.shape())) : Variable(),
          Variable(reshaped(found.affine.select(0, 0), sets.affine)),
          Variable(reshaped(found.affine.select(0, 1), sets.affine))};
}

void check_input(const char* name, V x, double eps) {
  if (!is_floating(dense(name, x).dtype())) refuse_non_floating(name, x.dtype());
  if (!(eps >= 0)) fail("{}: eps must be 0 or more, but is {}", name, eps);
}

/// Checks an optional argument with one float for each channel.
void check_per_channel(const char* name, const char* argument, V given, V x, const Shape& shape) {
  if (!given.defined()) return;
  check_same_device(name, value_of(x).tensor, dense(name, given));
  if (given.shape() != shape || !is_floating(given.dtype())) {
    fail("{}: {} must hold {} floats as {} for an input of shape {}, but is {} {}", name, argument,
         shape.numel(), shape, x.shape(), given.dtype(), given.shape());
  }
}

/// Runs the kernel, which leaves its statistics in `sets`.
Variable normalized(const char* name, V x, V weight, V bias, Sets& sets) {
  check_per_channel(name, "weight", weight, x, sets.affine);
  check_per_channel(name, "bias", bias, x, sets.affine);
  const Tensor result = value_of(x).tensor.empty_like(x.dtype());
  if (x.numel() > 0) {
    Normalization plan = sets.plan(x, weight, bias);
    if (sets.kind != Kind::fixed) {
      plan.mean = sets.mean = Tensor::empty({plan.sets()}, widened(x.dtype()), x.device());
      plan.variance = sets.variance = plan.mean.empty_like(plan.mean.dtype());
    }
    backend_for(result).normalize(plan, reshaped(result, sets.planes));
  }
  return record(name, Variable(result),
                wrt_all({x, weight, bias}, norm_gradients, wanted_inputs, x, weight, sets));
}

/// Checks an input [batch, channels, ...], and merges its other dimensions.
Shape planes_of(const char* name, V x, double eps) {
  check_input(name, x, eps);
  if (x.dim() < 2)
    fail("{}: expected an input [batch, channels, ...], but got {}", name, x.shape());
  return {x.size(0), x.size(1), x.shape().slice(2, x.dim()).numel()};
}

Variable normalized_rows(const char* name, Kind kind, V x, const Shape& row, V weight, V bias,
                         double eps) {
  const ProfileOperation profiled(name);
  check_input(name, x, eps);
  const int first = x.dim() - row.size();
  if (row.empty() || first < 0 || x.shape().slice(first, x.dim()) != row) {
    fail("{}: normalized_shape must be one or more last extents of the input {}, but is {}", name,
         x.shape(), row);
  }
  Sets sets{kind, {x.shape().slice(0, first).numel(), row.numel(), 1}, 1, eps, row};
  return normalized(name, x, weight, bias, sets);
}

void move_towards(V running, V batch, double momentum) {
  const NoGrad no_grad;
  running.copy_(lerp(running.to(batch.dtype()), batch, momentum));
}

/// Batch norm, or with `Kind::group` instance norm.
Variable normalized_channels(const char* name, Kind kind, V x, V running_mean, V running_var,
                             const BatchNormOptions& options) {
  const ProfileOperation profiled(name);
  const Shape planes = planes_of(name, x, options.eps);
  const bool is_batch = kind == Kind::batch;
  const char* const mode = is_batch ? "training" : "use_input_stats";
  Sets sets{options.training ? kind : Kind::fixed, planes, planes[1], options.eps, {planes[1]}};
  check_per_channel(name, "weight", options.weight, x, sets.affine);
  check_per_channel(name, "running_mean", running_mean, x, sets.affine);
  check_per_channel(name, "running_var", running_var, x, sets.affine);
  const bool tracks = running_mean.defined();
  if (tracks != running_var.defined() || (!options.training && !tracks))
    fail("{}: expected both running_mean and running_var, or {} {} neither", name,
         is_batch ? "in" : "with", mode);
  if (tracks && is_grad_enabled() && (running_mean.requires_grad() || running_var.requires_grad()))
    fail("{}: the running statistics cannot have gradients; detach them", name);

  if (!options.training) {
    // Backward needs copies, which a later training step cannot change.
    const auto kept = [&](V running) {
      const Tensor statistic = contiguous(value_of(running).tensor, widened(x.dtype()));
      return is_grad_enabled() ? copied(statistic) : statistic;
    };
    sets.mean = kept(running_mean);
    sets.variance = kept(running_var);
    return normalized(name, x, options.weight, options.bias, sets);
  }
  const std::int64_t count = is_batch ? planes[0] * planes[2] : planes[2];
  if (count == 1) {
    fail("{}: {} needs more than one value per channel, but the shape is {}", name, mode,
         x.shape());
  }
  Variable result = normalized(name, x, options.weight, options.bias, sets);
  if (tracks && x.numel() > 0 && !is_recomputing()) {
    for (const Variable* statistic : {&running_mean, &running_var})
      check_writable(name, value_of(*statistic).tensor);
    const auto values = static_cast<double>(count);
    const auto by_channel = [&](const Tensor& statistic) {
      const Variable found(statistic);
      return is_batch ? found : found.reshape({planes[0], planes[1]}).mean(0);
    };
    move_towards(running_mean, by_channel(sets.mean), options.momentum);
    move_towards(running_var, by_channel(sets.variance) * (values / (values - 1)),
                 options.momentum);
  }
  return result;
}

}  // namespace

Variable batch_norm(const Variable& x, const Variable& running_mean, const Variable& running_var,
                    const BatchNormOptions& options) {
  return normalized_channels("batch_norm", Kind::batch, x, running_mean, running_var, options);
}

Variable instance_norm(const Variable& x, const InstanceNormOptions& options) {
  return normalized_channels(
      "instance_norm", Kind::group, x, options.running_mean, options.running_var,
      {options.weight, options.bias, options.use_input_stats, options.momentum, options.eps});
}

Variable group_norm(const Variable& x, std::int64_t num_groups, const GroupNormOptions& options) {
  constexpr const char* name = "group_norm";
  const ProfileOperation profiled(name);
  const Shape planes = planes_of(name, x, options.eps);
  if (num_groups < 1 || x.size(1) % num_groups != 0) {
    fail("group_norm: the {} channels of shape {} cannot be divided into {} groups", x.size(1),
         x.shape(), num_groups);
  }
  Sets sets{Kind::group, planes, num_groups, options.eps, {planes[1]}};
  return normalized(name, x, options.weight, options.bias, sets);
}

Variable layer_norm(const Variable& x, const Shape& normalized_shape,
                    const LayerNormOptions& options) {
  return normalized_rows("layer_norm", Kind::group, x, normalized_shape, options.weight,
                         options.bias, options.eps);
}

Variable rms_norm(const Variable& x, const Shape& normalized_shape, const RMSNormOptions& options) {
  const double epsilon = dense("rms_norm", x).dtype() == DType::float64
                             ? std::numeric_limits<double>::epsilon()
                             : std::numeric_limits<float>::epsilon();
  return normalized_rows("rms_norm", Kind::rms, x, normalized_shape, options.weight, {},
                         options.eps.value_or(epsilon));
}

}  // namespace ember
