// The sparse forms of reductions and of operations that move elements.

#include <algorithm>
#include <cmath>

#include "framework/autograd/autocast/policy.hpp"
#include "framework/autograd/engine/primitives.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/function_ref.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/detail/result.hpp"
#include "framework/ops/elementwise/elementwise.hpp"
#include "framework/ops/embedding.hpp"
#include "framework/ops/gather.hpp"
#include "framework/ops/join.hpp"
#include "framework/ops/nn/lookup.hpp"
#include "framework/ops/reduce.hpp"
#include "framework/ops/sparse/sparse_forms.hpp"
#include "framework/ops/views.hpp"

namespace ember::detail {
namespace {

/// A reduction that zeros do not change, as its two steps.
struct Steps {
  /// Over some dimensions of a dense Variable.
  FunctionRef<Variable(const Variable&, const Dims&)> dense;
  /// Of the rows of a matrix, by group.
  FunctionRef<Variable(const Variable&, const Groups&)> grouped;
};

Variable reduce_groups(const Variable& rows, const Groups& groups, BagMode mode) {
  return embedding_bag(Variable(groups.order), rows, Variable(groups.offsets), {.mode = mode});
}

/// The result is sparse while any sparse dimension is left.
Variable reduce_stored(const char* operation, const Variable& x, const Dims& dim, bool keepdim,
                       const Variable& out, const Steps& steps) {
  const ProfileOperation profiled(operation);
  const NoAutocast in_the_dtype_of_x;
  const DimSet dims = dim.empty() ? DimSet::all(x.dim()) : DimSet(operation, dim, x.shape());
  const Shape shape = dims.reduce(x.shape(), keepdim);
  const SparseParts entries = SparseParts::of(operation, x);

  Dims within_blocks;
  for (int d = x.sparse_dim(); d < x.dim(); ++d) {
    if (dims.contains(d)) within_blocks.push_back(d - x.sparse_dim() + 1);
  }
  Variables keys;
  bool any_left = false;
  for (int d = 0; d < x.sparse_dim(); ++d) {
    any_left = any_left || !dims.contains(d);
    if (keepdim || !dims.contains(d))
      keys.push_back(entries.indices()[d] * (dims.contains(d) ? 0 : 1));
  }
  if (!any_left) {
    within_blocks.insert(0, 0);
    return deliver(operation, reshape(steps.dense(entries.values, within_blocks), shape), out);
  }

  refuse_sparse_out(operation, out);
  const auto sparse_dim = static_cast<int>(keys.size());
  const Groups groups = grouped_by(keys, shape.slice(0, sparse_dim));
  const auto pattern = make_ref<Pattern>(shape, groups.keys, true);
  const Variable blocks =
      within_blocks.empty() ? entries.values : steps.dense(wide(entries.values), within_blocks);
  const Variable rows = reshape(blocks, {entries.pattern->nnz(), pattern->dense_shape().numel()});
  const Variable values = reshape(steps.grouped(rows, groups), pattern->values_shape());
  return assemble(pattern, is_floating(x.dtype()) ? values.to(x.dtype()) : values);
}

/// `x` to a power, for an `x` that is not negative. The gradient at 0 is 0.
Variable power(const Variable& x, double exponent) {
  return where(x == 0, 0, pow(where(x == 0, 1, x), exponent));
}

/// The indices with one of their rows replaced.
Variable with_row(const Variable& indices, int dim, const Variable& row) {
  Variable changed = indices.clone();
  changed[dim] = row;
  return changed;
}

}  // namespace

Variable sparse_sum(const char* operation, const Variable& x, const Dims& dims, bool keepdim,
                    const Variable& out) {
  return reduce_stored(operation, x, dims, keepdim, out,
                       {[](const Variable& values, const Dims& over) { return sum(values, over); },
                        [](const Variable& rows, const Groups& groups) {
                          return reduce_groups(rows, groups, BagMode::sum);
                        }});
}

Variable sparse_mean(const Variable& x, const Dims& dims, bool keepdim, const Variable& out) {
  const Variable total = sparse_sum("mean", x.to(widened(x.dtype())), dims, keepdim, {});
  double count = 1;  // it may be beyond any integer
  for (const std::int64_t dim : dims) count *= static_cast<double>(x.size(dim));
  for (int dim = 0; dims.empty() && dim < x.dim(); ++dim) count *= static_cast<double>(x.size(dim));
  if (total.is_sparse()) refuse_sparse_out("mean", out);
  return deliver("mean", (total / count).to(x.dtype()), out);
}

Variable sparse_norm(const Variable& x, const Dims& dims, double ord, bool keepdim,
                     const Variable& out) {
  if (!(ord >= 0))
    fail(
        "vector_norm: with ord {} the zeros count, so there is no sparse form; call to_dense first",
        ord);
  // A count of counts would be wrong, so order 0 counts first and then only adds.
  if (ord == 0) {
    const SparseParts entries = SparseParts::of("vector_norm", x);
    const Variable counted = where(isnan(entries.values), 1, abs(sign(entries.values)));
    return sparse_sum("vector_norm", entries.with(counted), dims, keepdim, out);
  }
  const auto dense = [ord](const Variable& values, const Dims& over) {
    return values.numel() == 0 ? sum(values, over) : vector_norm(values, over, {.ord = ord});
  };
  const auto grouped = [ord](const Variable& rows, const Groups& groups) {
    if (std::isinf(ord)) return reduce_groups(abs(rows), groups, BagMode::max);
    // In float64, the powers of narrower floats neither overflow nor vanish.
    const Variable powers = power(abs(rows.to(DType::float64)), ord);
    return power(reduce_groups(powers, groups, BagMode::sum), 1 / ord).to(rows.dtype());
  };
  return reduce_stored("vector_norm", x, dims, keepdim, out, {dense, grouped});
}

Variable sparse_permute(const Variable& x, const Dims& order) {
  const ProfileOperation profiled("permute");
  // A dimension that crosses the divide must become sparse, and so must all before it.
  int sparse_dim = x.sparse_dim();
  for (int dim = 0; dim < sparse_dim; ++dim)
    sparse_dim = std::max(sparse_dim, static_cast<int>(order[dim]) + 1);
  const SparseParts entries = SparseParts::of("permute", x, sparse_dim);

  Shape shape;
  Variables rows;
  Dims within_blocks{0};
  bool rows_move = false;
  for (int dim = 0; dim < x.dim(); ++dim) {
    shape.push_back(x.size(order[dim]));
    if (dim < sparse_dim) {
      rows.push_back(entries.indices()[order[dim]]);
      rows_move = rows_move || order[dim] != dim;
    } else {
      within_blocks.push_back(order[dim] - sparse_dim + 1);
    }
  }
  return assemble(trusted_pattern(shape, stack(rows), !rows_move),
                  permute(entries.values, within_blocks));
}

Variable sparse_index_select(const Variable& x, std::int64_t dim, const Variable& index) {
  constexpr const char* name = "index_select";
  const int axis = wrap_dim(name, dim, x.shape());
  const Variable picks = flat_indices(name, "indices", index);
  const Tensor& wanted = value_of(picks).tensor;
  check_same_device(name, value_of(x).tensor, wanted);
  if (index.dim() > 1)
    fail("index_select: the index must have at most one dimension, but its shape is {}",
         index.shape());
  Backend& backend = backend_for(wanted);
  if (const auto bad = backend.find_bad_index(wanted, {.high = x.size(axis)})) {
    fail("index_select: index {} at position {} is outside dimension {} of shape {}", bad->value,
         bad->position, axis, x.shape());
  }
  Shape shape = x.shape();
  shape[axis] = picks.numel();
  const SparseParts entries = SparseParts::of(name, x);
  if (axis >= x.sparse_dim()) {
    return assemble(trusted_pattern(shape, entries.indices(), true),
                    index_select(entries.values, axis - x.sparse_dim() + 1, picks));
  }

  const Variable along = entries.indices()[axis];
  const Variable order(
      backend.group(value_of(along).tensor.unsqueeze(0), {x.size(axis)}, skip_nothing).order);
  const auto [pick_of, place] = equal_pairs(picks, index_select(along, 0, order));
  const Variable taken = index_select(order, 0, place);
  return assemble(
      trusted_pattern(shape, with_row(index_select(entries.indices(), 1, taken), axis, pick_of),
                      axis == 0),
      index_select(entries.values, 0, taken));
}

Variable sparse_cat(const Variables& tensors, std::int64_t dim, const Variable& out) {
  refuse_sparse_out("cat", out);
  Shape shape = tensors.front().shape();
  const int axis = wrap_dim("cat", dim, shape);
  int sparse_dim = axis + 1;
  for (const Variable& x : tensors) {
    if (!x.is_sparse())
      fail("cat: sparse and dense Variables do not mix; call to_dense or to_sparse first");
    if (x.dim() != shape.size() ||
        DimSet::only(axis).reduce(x.shape(), true) != DimSet::only(axis).reduce(shape, true)) {
      fail("cat: shape {} differs from {} outside dimension {}", x.shape(), shape, axis);
    }
    sparse_dim = std::max(sparse_dim, x.sparse_dim());
  }
  shape[axis] = 0;
  Variables indices;
  Variables values;
  for (const Variable& x : tensors) {
    const SparseParts entries = SparseParts::of("cat", x, sparse_dim);
    indices.push_back(with_row(entries.indices(), axis, entries.indices()[axis] + shape[axis]));
    values.push_back(entries.values);
    if (__builtin_add_overflow(shape[axis], x.size(axis), &shape[axis])) {
      fail("cat: the extents along dimension {} add up to more than an int64 holds", axis);
    }
  }
  return assemble(trusted_pattern(shape, cat(indices, 1), axis == 0), cat(values, 0));
}

}  // namespace ember::detail
