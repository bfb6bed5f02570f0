#include "framework/optim/clip.hpp"

#include <algorithm>
#include <iterator>
#include <unordered_set>

#include "framework/autograd/tape/leaf.hpp"
#include "framework/autograd/zero_grad.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/sparse/algebra.hpp"
#include "framework/sparse/deferred.hpp"

namespace ember::optim {
namespace {

using namespace detail;

/// The parameters that have a gradient, each once.
Variables with_gradients(const Variables& parameters) {
  Variables found;
  std::unordered_set<const State*> seen;
  for (const Variable& parameter : parameters) {
    if (!parameter.state().leaf || !seen.insert(&parameter.state()).second) continue;
    leaf_of(parameter.state()).update_grad([&](GradientSum& /*sum*/) {
      found.push_back(parameter);
    });
  }
  return found;
}

/// The norm of all elements, in float64, so that the squares of exploding gradients do not
/// overflow.
Tensor norm_of(const Tensor& elements, double order) {
  if (elements.numel() == 0) return filled({}, 0, DType::float64, elements.device());
  Tensor norm = Tensor::empty({}, DType::float64, elements.device());
  const DimSet all = DimSet::all(elements.dim());
  backend_for(elements).reduce({Reduce::Kind::norm, order}, elements, all,
                               reshaped(norm, all.reduce(elements.shape(), true)));
  return norm;
}

/// The same of what a sparse gradient stores, whether or not it has been built.
Tensor norm_of_stored(const Tensor& values, double order) {
  if (values.numel() == 0) return norm_of(values, order);
  Tensor norm = Tensor::empty({}, DType::float64, values.device());
  backend_for(values).padded_norm(values, order, norm);
  return norm;
}

Tensor norm_of(GradientSum& sum, double order) {
  if (DeferredGradient* const deferred = sum.deferred()) {
    *deferred = reduced(*deferred);
    return norm_of_stored(deferred->upstream, order);
  }
  Variable& gradient = sum.total();
  if (!gradient.is_sparse()) return norm_of(value_of(gradient).tensor, order);
  // An element's size is that of its repeats added up.
  if (!gradient.is_coalesced()) gradient = Variable(coalesced(value_of(gradient).sparse()));
  return norm_of_stored(value_of(gradient).tensor, order);
}

Tensor total_norm(const Variables& parameters, double order, Device device) {
  const Tensor norms = filled({std::ssize(parameters)}, 0, DType::float64, device);
  for (std::int64_t i = 0; i < norms.numel(); ++i) {
    leaf_of(parameters[i].state()).update_grad([&](GradientSum& sum) {
      copy_into(norm_of(sum, order), norms.select(0, i));
    });
  }
  return norm_of(norms, order);
}

const Shard* shard_of(const Variable& parameter) { return value_of(parameter).tensor.shard(); }

/// Shards count on every rank, and other parameters on this one alone.
Tensor total_norm_over_ranks(Variables parameters, double order, Device device, const Shard& any) {
  Variables shards;
  std::ranges::copy_if(parameters, std::back_inserter(shards), shard_of);
  std::erase_if(parameters, shard_of);
  const std::vector<double> of_ranks =
      any.all_gather("clip_grad_norm", read_scalar(total_norm(shards, order, device)).to<double>());
  const Tensor norms = Tensor::empty({of_ranks.size() + 1}, DType::float64);
  std::ranges::copy(of_ranks, norms.data<double>() + 1);
  copy_into(total_norm(parameters, order, device), norms.select(0, 0));
  return on_device(norm_of(norms, order), device);
}

/// `min(1, max_norm / (norm + 1e-6))`, computed where the norm is, so that the host need not wait.
Tensor scale_for(const Tensor& norm, double max_norm) {
  Tensor scale = norm.empty_like(norm.dtype());
  map_into(scale, Map::add, {norm, 1e-6});
  map_into(scale, Map::div, {max_norm, scale});
  map_into(scale, Map::minimum, {scale, 1});
  return scale;
}

}  // namespace

Variable clip_grad_norm(const Variables& parameters, double max_norm,
                        const ClipGradNormOptions& options) {
  constexpr const char* name = "clip_grad_norm";
  const ProfileOperation profiled(name);
  if (!(max_norm >= 0)) fail("{}: max_norm must be at least 0, but is {}", name, max_norm);
  if (!(options.norm_type > 0))
    fail("{}: norm_type must be positive, but is {}", name, options.norm_type);

  const Variables clipped = with_gradients(parameters);
  const Device device = clipped.empty() ? Device() : clipped.front().device();
  const auto sharded = std::ranges::find_if(parameters, shard_of);
  const Tensor norm =
      sharded == parameters.end()
          ? total_norm(clipped, options.norm_type, device)
          : total_norm_over_ranks(clipped, options.norm_type, device, *shard_of(*sharded));
  if (options.error_if_nonfinite) {
    const Tensor is_finite = norm.empty_like(norm.dtype());
    map_into(is_finite, Map::isfinite, {norm});
    if (!read_scalar(is_finite).to<bool>()) {
      fail("{}: the gradients' norm of order {} is {}, so they cannot be clipped", name,
           options.norm_type, read_scalar(norm).to<double>());
    }
  }

  const Tensor scale = scale_for(norm, max_norm);
  DType dtype = DType::float32;
  for (const Variable& parameter : clipped) {
    const Tensor factor =
        on_device(converted(scale, widened(parameter.dtype())), parameter.device());
    rewrite_grad(parameter, [&](const Tensor& from, const Tensor& to) {
      const MapInput inputs[] = {from, factor};
      backend_for(to).map(Map::mul, factor.dtype(), inputs, to);
    });
    if (parameter.dtype() == DType::float64) dtype = DType::float64;
  }
  return Variable(converted(norm, dtype));
}

void clip_grad_value(const Variables& parameters, double clip_value) {
  constexpr const char* name = "clip_grad_value";
  const ProfileOperation profiled(name);
  if (!(clip_value >= 0)) fail("{}: clip_value must be at least 0, but is {}", name, clip_value);
  for (const Variable& parameter : with_gradients(parameters)) {
    rewrite_grad(parameter, [&](const Tensor& from, const Tensor& to) {
      map_into(to, Map::clamp, {from, -clip_value, clip_value});
    });
  }
}

}  // namespace ember::optim
