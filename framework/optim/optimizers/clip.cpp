#include "framework/optim/clip.hpp"

#include <cmath>
#include <unordered_set>

#include "framework/autograd/tape/leaf.hpp"
#include "framework/autograd/zero_grad.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/sparse/algebra.hpp"

namespace ember::optim {
namespace {

using namespace detail;

/// The parameters that have a gradient, each once.
Variables with_gradients(const Variables& parameters) {
  Variables found;
  std::unordered_set<const State*> seen;
  for (const Variable& parameter : parameters) {
    if (parameter.grad().defined() && seen.insert(&parameter.state()).second)
      found.push_back(parameter);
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

Tensor total_norm(const Variables& parameters, double order) {
  const Device device = parameters.empty() ? Device() : parameters.front().device();
  const Tensor norms = filled({std::ssize(parameters)}, 0, DType::float64, device);
  for (std::int64_t i = 0; i < norms.numel(); ++i) {
    leaf_of(parameters[i].state()).update_grad([&](Variable& gradient) {
      // An element's size is that of its repeats added up.
      if (gradient.is_sparse() && !gradient.is_coalesced())
        gradient = Variable(coalesced(value_of(gradient).sparse()));
      copy_into(norm_of(value_of(gradient).tensor, order), norms.select(0, i));
    });
  }
  return norm_of(norms, order);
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
  const Tensor norm = total_norm(clipped, options.norm_type);
  if (options.error_if_nonfinite) {
    if (const auto value = read_scalar(norm).to<double>(); !std::isfinite(value))
      fail("{}: the gradients' norm of order {} is {}, so they cannot be clipped", name,
           options.norm_type, value);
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
