#include <algorithm>
#include <array>
#include <cmath>

#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/record.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/detail/result.hpp"
#include "framework/ops/elementwise/elementwise.hpp"
#include "framework/ops/find.hpp"
#include "framework/ops/gather.hpp"
#include "framework/ops/sparse/sparse_forms.hpp"
#include "framework/ops/views.hpp"
#include "framework/sparse/algebra.hpp"

namespace ember::detail {
namespace {

/// Costs only what `b` stores when `out` is `a`.
Variable add_to_out(const char* operation, const Variable& a, const Variable& b,
                    const Variable& out) {
  if (a.is_sparse()) return add_to_out(operation, b, a, out);
  Result result(operation, out, a.shape(), a.dtype(), a.device());
  result.reads(a, Result::InPlace::yes);
  result.reads(b);
  if (!result.tensor().is_same_view(value_of(a).tensor))
    copy_into(value_of(a).tensor, result.tensor());
  add_into(result.tensor(), value_of(b).sparse());
  return result.finish();
}

/// What a dense `x` holds at the pattern's entries, ready to broadcast against their values. The
/// broadcast `x` itself may be far too large to make.
Variable dense_at(const Variable& x, const Pattern& pattern) {
  Shape shape = x.shape();
  while (shape.size() < pattern.shape.size()) shape.insert(0, 1);
  std::vector<std::int64_t> moves(pattern.sparse_dim());
  for (int dim = 0; dim < pattern.sparse_dim(); ++dim) moves[dim] = shape[dim] == 1 ? 0 : 1;
  const Variable indices = Variable(pattern.indices) *
                           from_values(moves, {pattern.sparse_dim(), 1}, {.device = x.device()});
  return sample(reshape(x, shape), trusted_pattern(shape, indices));
}

/// `combine(values of x, y at their places)`, for a sparse `x` and a dense or numeric `y`.
template <class Combine>
Variable combine_stored(const char* operation, Operand& x, Operand& y, Combine combine) {
  if (y.is_number()) {
    const SparseParts entries = SparseParts::of(operation, x.variable());
    return entries.with(combine(entries.values, y));
  }
  const DType dtype = common_dtype(operation, std::array{&x, &y});
  check_same_device(operation, value_of(x.variable()).tensor, value_of(y.variable()).tensor);
  const SparseParts entries =
      broadcast_entries(operation, x.variable().to(dtype),
                        broadcast_shapes(operation, x.variable().shape(), y.variable().shape()));
  const Variable values =
      combine(entries.values, dense_at(y.variable(), *entries.pattern).to(widened(dtype)));
  return entries.with(is_floating(dtype) ? values.to(dtype) : values);
}

/// Keeps the entries of `x` that meet one of `other`, whose `sparse_dim` is no larger.
SparseParts where_stored(const SparseParts& x, const Pattern& other) {
  const Shape outer = other.sparse_shape();
  const Variable present = assemble(make_ref<Pattern>(outer, other.indices, other.coalesced),
                                    ones({other.nnz()}, {.device = other.indices.device()}));
  const Variable kept = flatten(
      nonzero(sample(present, trusted_pattern(outer, narrow(x.indices(), 0, 0, outer.size())))));
  return {
      trusted_pattern(x.pattern->shape, index_select(x.indices(), 1, kept), x.pattern->coalesced),
      index_select(x.values, 0, kept)};
}

Variable both_sparse_mul(const Variable& a, const Variable& b) {
  check_same_device("mul", value_of(a).tensor, value_of(b).tensor);
  const Shape shape = broadcast_shapes("mul", a.shape(), b.shape());
  SparseParts finer = broadcast_entries("mul", a, shape);
  SparseParts coarser = broadcast_entries("mul", b, shape);
  if (finer.pattern->sparse_dim() < coarser.pattern->sparse_dim()) std::swap(finer, coarser);
  const SparseParts shared = where_stored(finer, *coarser.pattern);
  return shared.with(shared.values * sample(coarser.with(coarser.values), shared.pattern));
}

}  // namespace

Variable sparse_add(const char* operation, Operand& a, Operand& b, Scalar scale,
                    const Variable& out) {
  const ProfileOperation profiled(operation);
  if (a.is_number() || b.is_number()) {
    fail("{}: adding a number to a sparse Variable would fill it; call to_dense first", operation);
  }
  const DType dtype = common_dtype(operation, std::array{&a, &b});
  check_same_device(operation, value_of(a.variable()).tensor, value_of(b.variable()).tensor);
  if (a.variable().shape() != b.variable().shape()) {
    fail("{}: a sparse operand does not broadcast, but the shapes are {} and {}", operation,
         a.variable().shape(), b.variable().shape());
  }
  if (is_sparse(a) && is_sparse(b)) refuse_sparse_out(operation, out);
  const Variable first = a.variable().to(dtype);
  if (widened(dtype) != dtype && std::abs(scale.to<double>()) != 1)
    return deliver(operation, plus(wide(first), wide(b.variable().to(dtype)) * scale).to(dtype),
                   out);
  const Variable second =
      scale.to<double>() == 1 ? b.variable().to(dtype) : b.variable().to(dtype) * scale;
  return out.defined() ? add_to_out(operation, first, second, out) : plus(first, second);
}

Variable sparse_mul(Operand& a, Operand& b, const Variable& out) {
  if (!is_sparse(a)) return sparse_mul(b, a, out);
  const ProfileOperation profiled("mul");
  refuse_sparse_out("mul", out);
  if (is_sparse(b)) return both_sparse_mul(a.variable(), b.variable());
  return combine_stored(
      "mul", a, b, [](const Variable& values, const Operand& factor) { return values * factor; });
}

Variable sparse_div(Operand& a, Operand& b, const Variable& out) {
  const ProfileOperation profiled("div");
  if (is_sparse(b)) refuse_as_dense("div", b.variable());
  refuse_sparse_out("div", out);
  return combine_stored(
      "div", a, b, [](const Variable& values, const Operand& divisor) { return values / divisor; });
}

}  // namespace ember::detail
