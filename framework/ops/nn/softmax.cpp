#include "framework/ops/softmax.hpp"

#include <algorithm>

#include "framework/autograd/autocast/policy.hpp"
#include "framework/autograd/record.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/core/tensor/slabs.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/detail/contiguous_kernel.hpp"
#include "framework/ops/detail/result.hpp"
#include "framework/ops/reduce.hpp"
#include "framework/ops/sparse/sparse_forms.hpp"

namespace ember {
namespace {

using namespace detail;

/// Runs the kernel, which takes neither strides nor 0-d tensors.
void run_kernel(const Softmax& plan, DType dtype, const Tensor& x, const Tensor& out) {
  const auto lines = [](const Tensor& all) { return all.dim() == 0 ? all.unsqueeze(0) : all; };
  run_contiguous(dtype, lines(x), lines(out), [&](const Tensor& from, const Tensor& to) {
    backend_for(x).softmax(plan, from, to);
  });
}

/// Between 16 bits and float32, whole lines are converted a slab at a time.
Variable run(const char* name, const Softmax& plan, const Variable& input, DType dtype,
             const Variable& out) {
  const Tensor& x = value_of(input).tensor;
  Result result(name, out, x.shape(), dtype, x.device());
  result.reads(input);
  if (dtype == x.dtype()) {
    run_kernel(plan, dtype, x, result.tensor());
    return result.finish();
  }
  constexpr std::int64_t slab_size = 1 << 19;
  const std::int64_t inner = x.shape().slice(plan.dim, x.dim()).numel();
  for_each_slab(x.shape().slice(0, plan.dim), slab_size / std::max<std::int64_t>(inner, 1),
                [&](const Slab& slab) {
                  Softmax part = plan;
                  if (plan.gradient.defined()) part.gradient = slab.of(plan.gradient);
                  run_kernel(part, DType::float32, slab.of(x), slab.of(result.tensor()));
                });
  return result.finish();
}

Variable softmax_gradient(const Variable& g, const Variable& y, int dim, bool logarithm,
                          DType dtype) {
  if (!is_grad_enabled() && y.dim() > 0)
    return run("softmax", {dim, logarithm, contiguous(value_of(g).tensor, y.dtype())}, y, dtype,
               {});
  if (logarithm) return g - y.exp() * sum(g, dim, {.keepdim = true});
  return y * (g - sum(g * y, dim, {.keepdim = true}));
}

Variable normalised(const char* name, const Variable& input, std::int64_t dim, bool logarithm,
                    const Variable& out) {
  const ProfileOperation profiled(name);
  if (is_sparse(input)) return sparse_softmax(name, input, dim, logarithm, out);
  const Tensor& x = dense(name, input);
  if (!is_floating(x.dtype())) refuse_non_floating(name, x.dtype());
  const int axis = wrap_dim(name, dim, x.shape());
  // The logarithm is the first half of a loss, and 16 bits would keep only a digit after the point.
  const DType dtype = logarithm ? autocast_wide(x.dtype()) : x.dtype();
  return record(name, run(name, {axis, logarithm}, input, dtype, out),
                wrt(input, softmax_gradient, saved_result, axis, logarithm, x.dtype()));
}

}  // namespace

Variable softmax(const Variable& input, std::int64_t dim) { return softmax(input, dim, {}); }
Variable softmax(const Variable& input, std::int64_t dim, const Into& into) {
  return normalised("softmax", input, dim, false, into.out);
}

Variable log_softmax(const Variable& input, std::int64_t dim) {
  return log_softmax(input, dim, {});
}
Variable log_softmax(const Variable& input, std::int64_t dim, const Into& into) {
  return normalised("log_softmax", input, dim, true, into.out);
}

}  // namespace ember
