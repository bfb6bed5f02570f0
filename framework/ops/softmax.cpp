#include "framework/ops/softmax.hpp"

#include "framework/autograd/record.hpp"
#include "framework/backend/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/reduce.hpp"

namespace ember {
namespace {

using namespace detail;

/// Runs the kernel, which takes neither strides nor 16-bit floats.
Variable run(const Softmax& plan, const Tensor& input) {
  const Tensor wide = packed(input, widened(input.dtype()));
  const Tensor result = wide.empty_like(wide.dtype());
  backend_for(wide).softmax(plan, wide, result);
  return Variable(converted(result, input.dtype()));
}

Variable gradient(const Variable& g, const Variable& y, int dim, bool logarithm) {
  if (!is_grad_enabled()) {
    return run({dim, logarithm, packed(value_of(g).tensor, widened(y.dtype()))},
               value_of(y).tensor);
  }
  if (logarithm) return g - y.exp() * sum(g, dim, {.keepdim = true});
  return y * (g - sum(g * y, dim, {.keepdim = true}));
}

Variable normalised(const char* name, const Variable& input, std::int64_t dim, bool logarithm) {
  const ProfileOperation profiled(name);
  const Tensor& x = dense(name, input);
  if (!is_floating(x.dtype())) refuse_non_floating(name, x.dtype());
  const int axis = wrap_dim(name, dim, x.shape());
  if (x.dim() == 0) return normalised(name, input.unsqueeze(0), 0, logarithm).squeeze();
  return record(name, run({axis, logarithm}, x),
                wrt(input, gradient, saved_result, axis, logarithm));
}

}  // namespace

Variable softmax(const Variable& input, std::int64_t dim) {
  return normalised("softmax", input, dim, false);
}

Variable log_softmax(const Variable& input, std::int64_t dim) {
  return normalised("log_softmax", input, dim, true);
}

}  // namespace ember
