#include "framework/optim/clip.hpp"

#include <algorithm>
#include <iterator>
#include <unordered_set>
#include <vector>

#include "framework/autograd/engine/accumulate.hpp"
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

Tensor norm_of_sparse(GradientSum& sum, double order) {
  if (DeferredGradient* const deferred = sum.deferred()) {
    *deferred = reduced(*deferred);
    return norm_of_stored(deferred->upstream, order);
  }
  Variable& gradient = sum.total();
  // An element's size is that of its repeats added up.
  if (!gradient.is_coalesced()) gradient = Variable(coalesced(value_of(gradient).sparse()));
  return norm_of_stored(value_of(gradient).tensor, order);
}

bool is_dense(GradientSum& sum) { return sum.deferred() == nullptr && !sum.total().is_sparse(); }

Tensor total_norm(const Variables& parameters, double order, Device device) {
  const Tensor norms = filled({std::ssize(parameters)}, 0, DType::float64, device);
  std::vector<Tensor> dense(parameters.size());  // or undefined
  for (std::int64_t i = 0; i < norms.numel(); ++i) {
    leaf_of(parameters[i].state()).update_grad([&](GradientSum& sum) {
      if (!is_dense(sum)) return copy_into(norm_of_sparse(sum, order), norms.select(0, i));
      if (sum.total().numel() > 0) dense[i] = value_of(sum.total()).tensor;
    });
  }
  for (std::int64_t first = 0, end = 0; first < norms.numel(); first = end) {
    ++end;
    if (!dense[first].defined()) continue;
    const Device own = dense[first].device();
    while (end < norms.numel() && dense[end].defined() && dense[end].device() == own) ++end;
    const Tensor run = Tensor::empty({end - first}, DType::float64, own);
    backend_for(own).norm_all(std::span(dense).subspan(first, end - first), order, run);
    copy_into(run, norms.narrow(0, first, end - first));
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

using Tensors = std::span<const Tensor>;

/// `rewrite_grad` of each. `write` takes the dense gradients of one GPU and dtype together. On the
/// CPU that would save nothing, and a backward on another thread could read one half written.
void rewrite_grads(const Variables& parameters, FunctionRef<void(Tensors from, Tensors to)> write) {
  struct Batch {
    Variables parameters;
    std::vector<Tensor> from;
    std::vector<Tensor> to;
  };
  std::vector<Batch> batches;
  const auto join_batch = [&](const Variable& parameter, const Variable& gradient) {
    const bool in_place = can_steal_buffer(gradient);
    const Tensor& old = value_of(gradient).tensor;
    const auto found = std::ranges::find_if(batches, [&](const Batch& batch) {
      return batch.from[0].device() == old.device() && batch.from[0].dtype() == old.dtype();
    });
    Batch& batch = found != batches.end() ? *found : batches.emplace_back();
    batch.parameters.push_back(parameter);
    batch.from.push_back(old);
    batch.to.push_back(in_place ? old : old.empty_like(old.dtype()));
  };
  for (const Variable& parameter : parameters) {
    bool is_batched = false;
    if (!parameter.device().is_cpu()) {
      leaf_of(parameter.state()).update_grad([&](GradientSum& sum) {
        is_batched = is_dense(sum);
        if (is_batched) join_batch(parameter, sum.total());
      });
    }
    if (is_batched) continue;
    rewrite_grad(parameter,
                 [&](const Tensor& from, const Tensor& to) { write({&from, 1}, {&to, 1}); });
  }
  for (const Batch& batch : batches) {
    write(batch.from, batch.to);
    for (std::size_t i = 0; i < batch.from.size(); ++i) {
      leaf_of(batch.parameters[i].state()).update_grad([&](GradientSum& sum) {
        // Another thread may have replaced it meanwhile.
        if (is_dense(sum) && value_of(sum.total()).tensor.shares_storage(batch.from[i]))
          sum.total() = Variable(value_of(sum.total()).with(batch.to[i]));
      });
    }
  }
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
  rewrite_grads(clipped, [&](Tensors from, Tensors to) {
    const Tensor factor = on_device(converted(scale, widened(to[0].dtype())), to[0].device());
    backend_for(factor).scale_all(from, factor, to);
  });
  const bool is_wide = std::ranges::any_of(
      clipped, [](const Variable& parameter) { return parameter.dtype() == DType::float64; });
  return Variable(converted(norm, is_wide ? DType::float64 : DType::float32));
}

void clip_grad_value(const Variables& parameters, double clip_value) {
  constexpr const char* name = "clip_grad_value";
  const ProfileOperation profiled(name);
  if (!(clip_value >= 0)) fail("{}: clip_value must be at least 0, but is {}", name, clip_value);
  rewrite_grads(with_gradients(parameters), [&](Tensors from, Tensors to) {
    backend_for(to[0]).clamp_all(from, clip_value, to);
  });
}

}  // namespace ember::optim
