#include "framework/ops/sparse/sparse_parts.hpp"

#include "framework/autograd/engine/primitives.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/cumsum.hpp"
#include "framework/ops/gather.hpp"
#include "framework/ops/join.hpp"
#include "framework/ops/reduce.hpp"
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

SparseParts broadcast_entries(const char* operation, const Variable& x, const Shape& shape) {
  SparseParts own = SparseParts::of(operation, x);
  const Ref<Pattern> pattern = broadcast(own.pattern, shape);
  if (pattern == own.pattern) return own;
  const std::int64_t count = own.pattern->nnz();
  const Shape runs = join({count, count == 0 ? 0 : pattern->nnz() / count}, pattern->dense_shape());
  return {pattern, reshape(expand(unsqueeze(own.values, 1), runs), pattern->values_shape())};
}

Groups grouped_by(const Variables& keys, const Shape& extents) {
  const Variable stacked = stack(keys);
  return backend_for(stacked.device()).group(value_of(stacked).tensor, extents, skip_nothing);
}

std::pair<Variable, Variable> equal_pairs(const Variable& picks, const Variable& sorted) {
  const Device device = picks.device();
  Backend& backend = backend_for(device);
  const auto count_below = [&](bool or_equal) {
    Variable counts = empty_like(picks);
    backend.count_below(value_of(sorted).tensor, value_of(picks).tensor, or_equal,
                        value_of(counts).tensor);
    return counts;
  };
  // Each pick takes one run of `sorted`.
  const Variable first = count_below(false);
  const Variable lengths = count_below(true) - first;
  const Variable starts = cumsum(lengths, 0) - lengths;
  const auto total = read_scalar(value_of(sum(lengths)).tensor).to<std::int64_t>();
  const Variable pick_of = empty({total}, {DType::int64, device});
  backend.segment_ids(value_of(starts).tensor, value_of(pick_of).tensor);
  return {pick_of, index_select(first - starts, 0, pick_of) + arange(total, {.device = device})};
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
