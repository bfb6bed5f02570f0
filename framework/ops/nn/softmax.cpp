#include "framework/ops/softmax.hpp"

#include "framework/autograd/record.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/packed_kernel.hpp"
#include "framework/ops/reduce.hpp"
#include "framework/ops/result.hpp"

namespace ember {
namespace {

using namespace detail;

/// Runs the kernel, which takes neither strides, 16-bit floats nor 0-d tensors.
Variable run(const char* name, const Softmax& plan, const Variable& input, const Variable& out) {
  const Tensor& x = value_of(input).tensor;
  Result result(name, out, x.shape(), x.dtype(), x.device());
  result.reads(input);
  const auto lines = [](const Tensor& all) { return all.dim() == 0 ? all.unsqueeze(0) : all; };
  run_packed(widened(x.dtype()), lines(x), lines(result.tensor()),
             [&](const Tensor& from, const Tensor& to) { backend_for(x).softmax(plan, from, to); });
  return result.finish();
}

Variable gradient(const Variable& g, const Variable& y, int dim, bool logarithm) {
  if (!is_grad_enabled() && y.dim() > 0)
    return run("softmax", {dim, logarithm, packed(value_of(g).tensor, widened(y.dtype()))}, y, {});
  if (logarithm) return g - y.exp() * sum(g, dim, {.keepdim = true});
  return y * (g - sum(g * y, dim, {.keepdim = true}));
}

Variable normalised(const char* name, const Variable& input, std::int64_t dim, bool logarithm,
                    const Variable& out) {
  const ProfileOperation profiled(name);
  const Tensor& x = dense(name, input);
  if (!is_floating(x.dtype())) refuse_non_floating(name, x.dtype());
  const int axis = wrap_dim(name, dim, x.shape());
  return record(name, run(name, {axis, logarithm}, input, out),
                wrt(input, gradient, saved_result, axis, logarithm));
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
