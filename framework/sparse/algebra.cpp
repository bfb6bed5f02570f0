#include "framework/sparse/algebra.hpp"

#include <algorithm>

#include "framework/backend/tensor_ops.hpp"

namespace ember::detail {
namespace {

Groups grouped(const Tensor& indices, const Pattern& like) {
  return backend_for(indices).group(indices, like.sparse_shape(), skip_nothing);
}

Tensor concatenated(const Tensor& a, const Tensor& b, int dim) {
  Shape shape = a.shape();
  shape[dim] += b.size(dim);
  Tensor both = Tensor::empty(shape, a.dtype(), a.device());
  copy_into(a, both.narrow(dim, 0, a.size(dim)));
  copy_into(b, both.narrow(dim, a.size(dim), b.size(dim)));
  return both;
}

/// One row per group: the sum of its entries' rows. An entry whose row is `skip` adds nothing.
SparseTensor summed_by_group(const Groups& groups, const Shape& shape, const Tensor& table,
                             const Tensor& rows = {}, std::int64_t skip = skip_nothing) {
  auto pattern = make_ref<Pattern>(shape, groups.keys, true);
  SparseTensor result{pattern,
                      Tensor::empty(pattern->values_shape(), table.dtype(), table.device())};
  backend_for(table).gather_reduce({.offsets = groups.offsets,
                                    .slots = groups.order.numel(),
                                    .order = groups.order,
                                    .rows = rows,
                                    .skip = skip},
                                   table, result.rows());
  return result;
}

Ref<Pattern> split_finer(const Ref<Pattern>& pattern, int sparse_dim) {
  const int old_dim = pattern->sparse_dim();
  if (old_dim == sparse_dim) return pattern;
  const Device device = pattern->indices.device();
  const Shape grid = join({pattern->nnz()}, pattern->shape.slice(old_dim, sparse_dim));
  const Tensor indices = Tensor::empty({sparse_dim, grid.numel()}, DType::int64, device);
  for (int dim = 0; dim < sparse_dim && indices.numel() > 0; ++dim) {
    const Tensor along =
        dim < old_dim ? pattern->indices.select(0, dim) : counting(pattern->shape[dim], device);
    Shape placed = DimSet::all(grid.size()).reduce(grid, true);
    placed[std::max(dim - old_dim + 1, 0)] = along.numel();
    copy_into(reshaped(along, placed), reshaped(indices.select(0, dim), grid));
  }
  return make_ref<Pattern>(pattern->shape, indices, pattern->coalesced);
}

/// The group of each entry, in the entries' original order. Sorting a permutation inverts it.
Tensor group_of_each(const Groups& groups) {
  const std::int64_t count = groups.order.numel();
  const Tensor by_slot = groups.order.empty_like(DType::int64);
  backend_for(by_slot).segment_ids(groups.offsets, by_slot);
  const Tensor slot_of =
      backend_for(by_slot).group(groups.order.unsqueeze(0), {count}, skip_nothing).order;
  return reshaped(take_rows(by_slot.unsqueeze(1), slot_of), {count});
}

}  // namespace

SparseTensor coalesced(const SparseTensor& tensor) {
  const Pattern& pattern = *tensor.pattern;
  if (pattern.coalesced) return tensor;
  return summed_by_group(grouped(pattern.indices, pattern), pattern.shape, tensor.rows());
}

Ref<Pattern> distinct(const Ref<Pattern>& pattern) {
  if (pattern->coalesced) return pattern;
  return make_ref<Pattern>(pattern->shape, grouped(pattern->indices, *pattern).keys, true);
}

SparseTensor split_finer(const SparseTensor& tensor, int sparse_dim) {
  const Ref<Pattern> pattern = split_finer(tensor.pattern, sparse_dim);
  return {pattern, reshaped(tensor.values, pattern->values_shape())};
}

SparseTensor sum_of(const SparseTensor& a, const SparseTensor& b) {
  if (b.pattern->nnz() == 0) return a;
  if (a.pattern->nnz() == 0) return b;
  if (a.pattern == b.pattern) {
    const Tensor values = a.values.empty_like(a.values.dtype());
    map_into(values, Map::add, {a.values, b.values});
    return coalesced({a.pattern, values});
  }
  const int sparse_dim = std::max(a.pattern->sparse_dim(), b.pattern->sparse_dim());
  const SparseTensor left = split_finer(a, sparse_dim);
  const SparseTensor right = split_finer(b, sparse_dim);
  const Tensor indices = concatenated(left.pattern->indices, right.pattern->indices, 1);
  return summed_by_group(grouped(indices, *left.pattern), a.pattern->shape,
                         concatenated(left.rows(), right.rows(), 0));
}

void add_into(const Tensor& dense, const SparseTensor& tensor) {
  if (tensor.values.numel() == 0) return;
  const SparseTensor summed = coalesced(tensor);
  const Tensor target = packed(dense);
  backend_for(target).add_rows(summed.rows(), block_numbers(*summed.pattern),
                               as_blocks(target, *summed.pattern));
  if (!dense.is_contiguous()) copy_into(target, dense);
}

Tensor densified(const SparseTensor& tensor) {
  Tensor dense = filled(tensor.pattern->shape, 0, tensor.values.dtype(), tensor.values.device());
  add_into(dense, tensor);
  return dense;
}

Tensor sampled(const Tensor& dense, const Pattern& pattern) {
  return reshaped(take_rows(as_blocks(dense, pattern), block_numbers(pattern)),
                  pattern.values_shape());
}

Tensor sampled(const SparseTensor& tensor, const Ref<Pattern>& pattern) {
  if (tensor.pattern == pattern && pattern->coalesced) return tensor.values;
  const int sparse_dim = std::max(tensor.pattern->sparse_dim(), pattern->sparse_dim());
  const SparseTensor source = split_finer(tensor, sparse_dim);
  const Ref<Pattern> wanted = split_finer(pattern, sparse_dim);
  const std::int64_t stored = source.pattern->nnz();
  if (stored == 0 || wanted->nnz() == 0)
    return filled(pattern->values_shape(), 0, tensor.values.dtype(), tensor.values.device());

  // Group both sets of indices together. The wanted ones stand for a row that is skipped.
  const Groups groups = grouped(concatenated(source.pattern->indices, wanted->indices, 1), *wanted);
  const Tensor rows = counting(groups.order.numel(), tensor.values.device());
  map_into(rows, Map::minimum, {rows, stored});
  const SparseTensor merged = summed_by_group(groups, pattern->shape, source.rows(), rows, stored);
  const Tensor picks = group_of_each(groups).narrow(0, stored, wanted->nnz());
  return reshaped(take_rows(merged.rows(), picks), pattern->values_shape());
}

}  // namespace ember::detail
