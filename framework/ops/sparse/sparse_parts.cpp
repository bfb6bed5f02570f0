#include "framework/ops/sparse/sparse_parts.hpp"

#include "framework/autograd/engine/primitives.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/ops/sparse.hpp"
#include "framework/ops/views.hpp"
#include "framework/sparse/algebra.hpp"

namespace ember::detail {

SparseParts SparseParts::of(const char* operation, const Variable& x, int sparse_dim) {
  if (!x.is_sparse())
    fail("{}: expected a sparse Variable, but got a dense one of shape {}", operation, x.shape());
  const Variable summed = coalesce(x);
  const Ref<Pattern>& pattern = value_of(summed).pattern;
  const Variable values = sample(summed, pattern);
  if (sparse_dim <= pattern->sparse_dim()) return {pattern, values};
  const Ref<Pattern> finer = split_finer(pattern, sparse_dim);
  return {finer, reshape(values, finer->values_shape())};
}

Variable SparseParts::with(const Variable& other_values) const {
  return assemble(pattern, other_values);
}

Ref<Pattern> trusted_pattern(const Shape& shape, const Variable& indices, bool coalesced) {
  return make_ref<Pattern>(shape, contiguous(value_of(indices).tensor), coalesced);
}

void refuse_sparse_out(const char* operation, const Variable& out) {
  if (out.defined())
    fail("{}: a sparse result cannot be written to out; call to_dense on the operands first",
         operation);
}

}  // namespace ember::detail
