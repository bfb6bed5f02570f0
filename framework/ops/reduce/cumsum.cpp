#include "framework/ops/cumsum.hpp"

#include "framework/autograd/autocast/policy.hpp"
#include "framework/autograd/record.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/detail/contiguous_kernel.hpp"
#include "framework/ops/detail/result.hpp"
#include "framework/ops/reduce/around.hpp"

namespace ember {
namespace {

using namespace detail;

/// The gradient of running sums is the running sums from the other end.
Variable prefix_sums(const Variable& x, int axis, bool reversed, DType dtype, const Variable& out) {
  Result result("cumsum", out, x.shape(), dtype, x.device());
  result.reads(x);
  run_contiguous(is_floating(dtype) ? widened(dtype) : DType::int64, value_of(x).tensor,
                 result.tensor(), [&](const Tensor& from, const Tensor& to) {
                   backend_for(from).cumsum(around(from, axis), reversed, around(to, axis));
                 });
  return record("cumsum", result.finish(), wrt(x, [axis, reversed](const Variable& g) {
                  return prefix_sums(g, axis, !reversed, g.dtype(), {});
                }));
}

}  // namespace

Variable cumsum(const Variable& input, std::int64_t dim, const CumsumOptions& options) {
  const ProfileOperation profiled("cumsum");
  const DType own = dense("cumsum", input).dtype();
  const int axis = wrap_dim("cumsum", dim, input.shape());
  const DType dtype = options.dtype.value_or(is_floating(own) ? autocast_wide(own) : DType::int64);
  return prefix_sums(input.to(dtype), axis, false, dtype, options.out);
}

}  // namespace ember
