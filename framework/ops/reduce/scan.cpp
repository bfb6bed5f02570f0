// The gradients of cumprod and logcumsumexp are linear recurrences, and so is a recurrence's own.
// They reach any order without dividing by an element or taking a gradient's logarithm.

#include "framework/ops/scan.hpp"

#include <algorithm>
#include <limits>

#include "framework/autograd/autocast/policy.hpp"
#include "framework/autograd/record.hpp"
#include "framework/backend/plans/scan.hpp"
#include "framework/core/error_context.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/detail/contiguous_kernel.hpp"
#include "framework/ops/elementwise/elementwise.hpp"
#include "framework/ops/join.hpp"
#include "framework/ops/reduce/around.hpp"
#include "framework/ops/reduce/indexed_result.hpp"

namespace ember {
namespace {

using namespace detail;

/// Completes `plan` with `input` and `out`, which have any strides, and runs it.
void run_scan(Scan plan, const Variable& input, int axis, const Tensor& out) {
  const DType work = is_floating(out.dtype()) ? widened(out.dtype()) : DType::int64;
  run_contiguous(work, value_of(input).tensor, out, [&](const Tensor& from, const Tensor& to) {
    plan.input = around(from, axis);
    plan.out = around(to, axis);
    backend_for(from).scan(plan);
  });
}

Variable scanned(const char* name, Scan::Kind kind, const Variable& x, int axis,
                 const Variable& out) {
  Result result(name, out, x.shape(), x.dtype(), x.device());
  result.reads(x);
  run_scan({.kind = kind}, x, axis, result.tensor());
  return result.finish();
}

/// Each element's predecessor, and `first` where there is none.
Variable predecessors(const Variable& x, int axis, double first) {
  Shape shape = x.shape();
  const bool has_none = shape.empty() || shape[axis] <= 1;
  if (!has_none) shape[axis] = 1;
  Variable start(filled(shape, first, x.dtype(), x.device()));
  if (has_none) return start;
  return cat({start, x.narrow(axis, 0, x.size(axis) - 1)}, axis);
}

/// `Scan::Kind::recurrence`, in the dtype of `factors`.
Variable linear_recurrence(const Variable& factors, const Variable& terms, int axis,
                           bool reversed) {
  const Tensor links = contiguous(value_of(factors).tensor);
  const Tensor out = Tensor::empty(links.shape(), links.dtype(), links.device());
  run_scan({.kind = Scan::Kind::recurrence, .reversed = reversed, .factors = around(links, axis)},
           terms, axis, out);
  const auto of_terms = [=](const Variable& g, const Variable& a) {
    return linear_recurrence(a, g, axis, !reversed);
  };
  const auto of_factors = [=](const Variable& g, const Variable& a, const Variable& y) {
    const Variable adjoint = of_terms(g, a);
    return reversed ? predecessors(adjoint, axis, 0) * y : predecessors(y, axis, 0) * adjoint;
  };
  return record("linear_recurrence", Variable(out), wrt(terms, of_terms, factors),
                wrt(factors, of_factors, factors, saved_result));
}

Variable cumprod_gradient(const Variable& g, const Variable& x, const Variable& y, int axis) {
  return linear_recurrence(wide(x), g, axis, true) * predecessors(y, axis, 1);
}

/// Exponentials are taken relative to the running maximum. The saved result will not do for that:
/// at large magnitudes it has lost the digits that matter. A long line multiplies many decays, so
/// they are float64.
Variable logcumsumexp_gradient(const Variable& g, const Variable& input, int axis) {
  constexpr double lowest = std::numeric_limits<double>::lowest();
  const Variable x = input.to(DType::float64);
  const Variable top = maximum(cummax(x.detach(), axis).values, lowest);
  const Variable decays = (predecessors(top, axis, lowest) - top).exp();
  const Variable powers = (x - top).exp();
  const Variable sums = linear_recurrence(decays, powers, axis, false);
  return linear_recurrence(decays, g / where(sums == 0, 1, sums), axis, true) * powers;
}

ValuesAndIndices running_extremes(const char* name, Scan::Kind kind, const Variable& input,
                                  std::int64_t dim, const ValuesAndIndices& out) {
  const ProfileOperation profiled(name);
  const Shape shape = dense(name, input).shape();
  const int axis = wrap_dim(name, dim, shape);
  IndexedResult result(name, out, shape, input);
  const Tensor& target = result.indices.tensor();
  const bool is_direct = target.is_contiguous();
  const Tensor found = is_direct ? target : Tensor::empty(shape, DType::int64, input.device());
  run_scan({.kind = kind, .indices = around(found, axis)}, input, axis, result.values.tensor());
  if (!is_direct) copy_into(found, target);
  const Variable values = result.values.finish();
  const Variable indices = result.indices.finish();
  return {record(name, values, wrt(input, scatter_gradient, indices, axis, shape)), indices};
}

/// `input` between what the options put before and after it.
Variable with_ends(const Variable& input, int axis, const DiffOptions& options) {
  Variables parts;
  for (const Variable& part : {options.prepend, input, options.append}) {
    if (part.defined()) parts.push_back(part);
  }
  if (parts.size() == 1) return input;
  return with_error_context("diff", [&] { return cat(parts, axis); });
}

}  // namespace

Variable cumprod(const Variable& input, std::int64_t dim, const CumsumOptions& options) {
  const ProfileOperation profiled("cumprod");
  const DType own = dense("cumprod", input).dtype();
  const int axis = wrap_dim("cumprod", dim, input.shape());
  const Variable x =
      input.to(options.dtype.value_or(is_floating(own) ? autocast_wide(own) : DType::int64));
  return record("cumprod", scanned("cumprod", Scan::Kind::product, x, axis, options.out),
                wrt(x, cumprod_gradient, x, saved_result, axis));
}

ValuesAndIndices cummax(const Variable& input, std::int64_t dim, const CumExtremeOptions& options) {
  return running_extremes("cummax", Scan::Kind::max, input, dim, options.out);
}

ValuesAndIndices cummin(const Variable& input, std::int64_t dim, const CumExtremeOptions& options) {
  return running_extremes("cummin", Scan::Kind::min, input, dim, options.out);
}

Variable logcumsumexp(const Variable& input, std::int64_t dim, const Into& into) {
  constexpr const char* name = "logcumsumexp";
  const ProfileOperation profiled(name);
  const DType own = dense(name, input).dtype();
  if (!is_floating(own)) refuse_non_floating(name, own);
  const int axis = wrap_dim(name, dim, input.shape());
  const Variable x = input.to(autocast_wide(own));
  return record(name, scanned(name, Scan::Kind::logsumexp, x, axis, into.out),
                wrt(x, logcumsumexp_gradient, x, axis));
}

Variable diff(const Variable& input, std::int64_t n, std::int64_t dim, const DiffOptions& options) {
  if (dense("diff", input).dim() == 0) fail("diff: the input must have a dimension, but is 0-d");
  if (n < 0) fail("diff: n must not be negative, but is {}", n);
  const int axis = wrap_dim("diff", dim, input.shape());
  if (n == 0) return deliver("diff", input.clone(), options.out);

  Variable x = with_ends(input, axis, options);
  const DType dtype = x.dtype();
  if (n > 1) x = wide(x);
  do {
    const std::int64_t length = std::max<std::int64_t>(x.size(axis) - 1, 0);
    const Variable later = x.narrow(axis, x.size(axis) - length, length);
    const Variable earlier = x.narrow(axis, 0, length);
    x = dtype == DType::boolean ? later != earlier : later - earlier;
  } while (--n > 0 && x.size(axis) > 0);
  return deliver("diff", x.to(dtype), options.out);
}

}  // namespace ember
