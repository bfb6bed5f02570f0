#include "framework/ops/sparse.hpp"

#include "framework/autograd/primitives.hpp"
#include "framework/autograd/record.hpp"
#include "framework/backend/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/sparse/algebra.hpp"

namespace ember {

using namespace detail;

namespace {

SparseTensor sparse(const char* operation, const Variable& x) {
  if (!x.is_sparse())
    fail("{}: expected a sparse Variable, but got a dense one of shape {}", operation, x.shape());
  return value_of(x).sparse();
}

}  // namespace

Variable sparse_coo(const Variable& indices, const Variable& values, const Shape& shape) {
  const ProfileOperation profiled("sparse_coo");
  const Tensor& stored = dense("sparse_coo", values);
  check_same_device("sparse_coo", dense("sparse_coo", indices), stored);
  if (!is_floating(stored.dtype())) refuse_non_floating("sparse_coo", stored.dtype());
  const Ref<Pattern> pattern = checked_pattern("sparse_coo", value_of(indices).tensor, shape);
  if (stored.shape() != pattern->values_shape()) {
    fail("sparse_coo: indices of shape {} into shape {} need values of shape {}, but got {}",
         indices.shape(), shape, pattern->values_shape(), stored.shape());
  }
  return assemble(pattern, values.clone());
}

Variable sparse_zeros(const Shape& shape, const SparseZerosOptions& options) {
  if (!is_floating(options.dtype)) refuse_non_floating("sparse_zeros", options.dtype);
  if (options.sparse_dim < 1 || options.sparse_dim > shape.size()) {
    fail("sparse_zeros: sparse_dim must be from 1 to {} for shape {}, but is {}", shape.size(),
         shape, options.sparse_dim);
  }
  const auto pattern = checked_pattern(
      "sparse_zeros", Tensor::empty({options.sparse_dim, 0}, DType::int64, options.device), shape);
  return Variable(
             SparseTensor::zeros(pattern->shape, options.sparse_dim, options.dtype, options.device))
      .requires_grad_(options.requires_grad);
}

Variable coalesce(const Variable& x) {
  const ProfileOperation profiled("coalesce");
  const SparseTensor tensor = sparse("coalesce", x);
  return tensor.pattern->coalesced
             ? x
             : record("coalesce", Variable(coalesced(tensor)), wrt(x, pass_on));
}

Variable to_dense(const Variable& x) { return densify(x); }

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
