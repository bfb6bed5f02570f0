#include "framework/ops/normalization.hpp"

#include <utility>

#include "framework/autograd/primitives.hpp"
#include "framework/autograd/record.hpp"
#include "framework/autograd/write.hpp"
#include "framework/backend/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/math.hpp"
#include "framework/ops/reduce.hpp"
#include "framework/ops/views.hpp"

namespace ember {

using namespace detail;

namespace {

using V = const Variable&;

struct Moments {
  Variable mean;
  Variable variance;
};

/// Where the moments come from: the input's own over `dims`, or with none, from elsewhere.
struct Source {
  Dims dims;
  double eps;

  [[nodiscard]] Variable average(V x) const { return mean(x, dims, {.keepdim = true}); }
  [[nodiscard]] Moments moments(V x) const {
    return {average(x), var(x, dims, {.correction = 0, .keepdim = true})};
  }

  /// `x` standardised, and the factor that did it. Under `create_graph` its own moments are
  /// computed again, on the tape.
  [[nodiscard]] std::pair<Variable, Variable> standardise(V x, V centre, V variance) const {
    const Moments used =
        is_grad_enabled() && !dims.empty() ? moments(x) : Moments{centre, variance};
    const Variable factor = rsqrt(used.variance + eps);
    return {(x - used.mean) * factor, factor};
  }
};

/// For the input and the weight together, since they share most of the work.
Variables gradients(V g, const std::vector<bool>& wanted, const Source& source, V x, V weight,
                    V centre, V variance) {
  const auto [standard, factor] = source.standardise(x, centre, variance);
  const Variable product = g * standard;
  if (!wanted[0]) return {Variable(), product};
  if (source.dims.empty()) return {g * (weight * factor), product};
  const Variable scaled = g * weight;
  return {(scaled - source.average(scaled) - standard * source.average(product * weight)) * factor,
          product};
}

/// `(x - mean) / sqrt(variance + eps) * weight + bias` in one pass. All broadcast against `x`.
Variable normalize_by(const char* name, V x, const Source& source, const Moments& moments, V weight,
                      V bias) {
  const Variable scale = rsqrt(moments.variance + source.eps) * weight.detach();
  return record(name, (x.detach() - moments.mean) * scale + bias.detach(),
                wrt_all({x, weight}, gradients, wanted_inputs, source, x, weight, moments.mean,
                        moments.variance),
                wrt(bias, pass_on));
}

/// Checks the input, and returns it in the dtype to compute in.
Variable widened_input(const char* name, V x, double eps) {
  if (!is_floating(dense(name, x).dtype())) refuse_non_floating(name, x.dtype());
  if (x.dim() < 2)
    fail("{}: expected an input [batch, channels, ...], but got {}", name, x.shape());
  if (!(eps >= 0)) fail("{}: eps must be 0 or more, but is {}", name, eps);
  return x.to(widened(x.dtype()));
}

/// An argument with one float per channel, in `shape`; or `absent` for all channels.
Variable per_channel(const char* name, const char* argument, V given, V x, const Shape& shape,
                     double absent) {
  if (!given.defined()) return full({}, absent, {x.dtype(), x.device()});
  check_same_device(name, value_of(x).tensor, dense(name, given));
  if (given.shape() != Shape{x.size(1)} || !is_floating(given.dtype())) {
    fail("{}: {} must hold {} floats for an input of shape {}, but is {} {}", name, argument,
         x.size(1), x.shape(), given.dtype(), given.shape());
  }
  return reshape(given.to(x.dtype()), shape);
}

void move_towards(V running, V batch, double momentum) {
  const NoGrad no_grad;
  running.copy_(running * (1 - momentum) + flatten(batch) * momentum);
}

}  // namespace

Variable batch_norm(const Variable& x, const Variable& running_mean, const Variable& running_var,
                    const BatchNormOptions& options) {
  constexpr const char* name = "batch_norm";
  const ProfileOperation profiled(name);
  const Variable input = widened_input(name, x, options.eps);
  Source source{{}, options.eps};
  Shape channels{x.size(1)};
  for (int dim = 0; dim < x.dim(); ++dim) {
    if (dim != 1 && options.training) source.dims.push_back(dim);
    if (dim > 1) channels.push_back(1);
  }
  const Variable weight = per_channel(name, "weight", options.weight, input, channels, 1);
  const Variable bias = per_channel(name, "bias", options.bias, input, channels, 0);

  if (running_mean.defined() != running_var.defined() ||
      (!options.training && !running_mean.defined())) {
    fail("batch_norm: expected both running_mean and running_var, or in training neither");
  }
  const Moments running{per_channel(name, "running_mean", running_mean, input, channels, 0),
                        per_channel(name, "running_var", running_var, input, channels, 1)};
  if (running.mean.requires_grad() || running.variance.requires_grad()) {
    if (is_grad_enabled())
      fail("batch_norm: the running statistics cannot have gradients; detach them");
  }
  // Copies, so that a later training step cannot change what backward needs.
  if (!options.training)
    return normalize_by(name, input, source, {running.mean.clone(), running.variance.clone()},
                        weight, bias)
        .to(x.dtype());

  const std::int64_t count = DimSet::only(1).reduce(x.shape(), false).numel();
  if (count == 1)
    fail("batch_norm: training needs more than one value per channel, but the shape is {}",
         x.shape());
  if (count == 0) return (input * weight + bias).to(x.dtype());
  const Moments batch = source.moments(input.detach());
  Variable result = normalize_by(name, input, source, batch, weight, bias).to(x.dtype());
  if (running_mean.defined()) {
    for (const Variable* statistic : {&running_mean, &running_var})
      check_writable(name, value_of(*statistic).tensor);
    const auto values = static_cast<double>(count);
    move_towards(running_mean, batch.mean, options.momentum);
    move_towards(running_var, batch.variance * (values / (values - 1)), options.momentum);
  }
  return result;
}

Variable group_norm(const Variable& x, std::int64_t num_groups, const GroupNormOptions& options) {
  constexpr const char* name = "group_norm";
  const ProfileOperation profiled(name);
  const Variable input = widened_input(name, x, options.eps);
  if (num_groups < 1 || x.size(1) % num_groups != 0) {
    fail("group_norm: the {} channels of shape {} cannot be divided into {} groups", x.size(1),
         x.shape(), num_groups);
  }
  const Shape channels{num_groups, x.size(1) / num_groups, 1};
  const Variable weight = per_channel(name, "weight", options.weight, input, channels, 1);
  const Variable bias = per_channel(name, "bias", options.bias, input, channels, 0);
  const Variable grouped =
      reshape(input, {x.size(0), channels[0], channels[1], x.shape().slice(2, x.dim()).numel()});
  const Source source{{2, 3}, options.eps};
  const Variable result =
      x.numel() == 0
          ? grouped * weight + bias
          : normalize_by(name, grouped, source, source.moments(grouped.detach()), weight, bias);
  return reshape(result, x.shape()).to(x.dtype());
}

}  // namespace ember
