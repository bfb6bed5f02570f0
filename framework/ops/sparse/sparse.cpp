#include "framework/ops/sparse.hpp"

#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/record.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/find.hpp"
#include "framework/ops/join.hpp"
#include "framework/ops/nn/lookup.hpp"
#include "framework/ops/reduce.hpp"
#include "framework/ops/sparse/sparse_parts.hpp"
#include "framework/ops/views.hpp"
#include "framework/sparse/algebra.hpp"

namespace ember {

using namespace detail;

namespace {

SparseTensor sparse(const char* operation, const Variable& x) {
  if (!x.is_sparse())
    fail("{}: expected a sparse Variable, but got a dense one of shape {}", operation, x.shape());
  return value_of(x).sparse();
}

void check_split(const char* operation, DType dtype, int sparse_dim, const Shape& shape) {
  if (!is_floating(dtype)) refuse_non_floating(operation, dtype);
  if (sparse_dim < 1 || sparse_dim > shape.size()) {
    fail("{}: sparse_dim must be from 1 to {} for shape {}, but is {}", operation, shape.size(),
         shape, sparse_dim);
  }
}

Variable checked_coo(const char* operation, const Variable& indices, const Variable& values,
                     const Shape& shape) {
  const ProfileOperation profiled(operation);
  const Tensor& stored = dense(operation, values);
  check_same_device(operation, dense(operation, indices), stored);
  if (!is_floating(stored.dtype())) refuse_non_floating(operation, stored.dtype());
  const Ref<Pattern> pattern = checked_pattern(operation, value_of(indices).tensor, shape);
  if (stored.shape() != pattern->values_shape()) {
    fail("{}: {} entries of sparse_dim {} in shape {} need values of shape {}, but got {}",
         operation, pattern->nnz(), pattern->sparse_dim(), shape, pattern->values_shape(),
         stored.shape());
  }
  return assemble(pattern, values.clone());
}

}  // namespace

Variable sparse_coo(const Variable& indices, const Variable& values, const Shape& shape) {
  return checked_coo("sparse_coo", indices, values, shape);
}

Variable sparse_zeros(const Shape& shape, const SparseZerosOptions& options) {
  check_split("sparse_zeros", options.dtype, options.sparse_dim, shape);
  const auto pattern = checked_pattern(
      "sparse_zeros", Tensor::empty({options.sparse_dim, 0}, DType::int64, options.device), shape);
  Variable result = zeros_for({shape, pattern, options.dtype, options.device});
  if (options.requires_grad) result.requires_grad_();
  return result;
}

Variable coalesce(const Variable& x) {
  const ProfileOperation profiled("coalesce");
  const SparseTensor tensor = sparse("coalesce", x);
  return tensor.pattern->coalesced
             ? x
             : record("coalesce", Variable(coalesced(tensor)), wrt(x, identity_rule));
}

Variable to_dense(const Variable& x) { return densify(x); }

Variable to_sparse(const Variable& x, std::optional<int> sparse_dim) {
  const ProfileOperation profiled("to_sparse");
  const int split = sparse_dim.value_or(x.dim());
  check_split("to_sparse", x.dtype(), split, x.shape());
  if (x.is_sparse() && split >= x.sparse_dim()) {
    const SparseParts entries = SparseParts::of("to_sparse", x, split);
    return entries.with(entries.values);
  }
  Ref<Pattern> pattern;
  if (x.is_sparse()) {
    pattern = distinct(
        make_ref<Pattern>(x.shape(), value_of(x).pattern->indices.narrow(0, 0, split), false));
  } else {
    const Variable occupied = any(flatten(unsqueeze(x.detach(), -1), split), -1);
    pattern = trusted_pattern(x.shape(), transpose(nonzero(occupied), 0, 1), true);
  }
  // Through a view, a dense Variable gets a dense gradient.
  return assemble(pattern, sample(x.is_sparse() ? x : view(x, x.shape()), pattern));
}

Variable sparse_csr(const Variable& crow_indices, const Variable& col_indices,
                    const Variable& values, const Shape& shape) {
  const Variable starts = flat_indices("sparse_csr", "crow_indices", crow_indices);
  const Variable columns = flat_indices("sparse_csr", "col_indices", col_indices);
  if (shape.size() != 2 || shape[0] < 0 || crow_indices.dim() != 1 ||
      starts.numel() - 1 != shape[0] || col_indices.dim() != 1) {
    fail(
        "sparse_csr: expected a shape [rows, columns], crow_indices [rows + 1] and col_indices "
        "[nnz], but got {}, {} and {}",
        shape, crow_indices.shape(), col_indices.shape());
  }
  check_offsets("sparse_csr", "crow_indices", starts, columns, true);
  const Tensor rows = value_of(columns).tensor.empty_like(DType::int64);
  backend_for(rows).segment_ids(value_of(starts).tensor, rows);
  return checked_coo("sparse_csr", stack({Variable(rows), columns}), values, shape);
}

Csr to_csr(const Variable& x) {
  if (x.dim() != 2) fail("to_csr: expected a matrix, but the shape is {}", x.shape());
  const SparseParts entries = SparseParts::of("to_csr", x, 2);
  return {Variable(row_starts(*entries.pattern, std::min(x.size(0), INT64_MAX - 1) + 1)),
          entries.indices()[1].clone(), entries.values.clone()};
}

Variable indices(const Variable& x) {
  return Variable(copied(sparse("indices", x).pattern->indices));
}

Variable values(const Variable& x) {
  const SparseTensor tensor = sparse("values", x);
  if (!is_grad_enabled() || !x.requires_grad()) return Variable(copied(tensor.values));
  if (!tensor.pattern->coalesced) {
    fail(
        "values: repeated indices share one gradient, so the Variable must be coalesced; call "
        "coalesce first");
  }
  return sample(x, tensor.pattern);
}

}  // namespace ember
