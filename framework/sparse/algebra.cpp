#include "framework/sparse/algebra.hpp"

#include <algorithm>
#include <vector>

#include "framework/backend/common/tensor_ops.hpp"

namespace ember::detail {
namespace {

Groups grouped(const Tensor& indices, const Pattern& like) {
  return backend_for(indices).group(indices, like.sparse_shape(), skip_nothing);
}

/// The columns of `a`, then those of `b`.
Tensor concatenated(const Tensor& a, const Tensor& b) {
  Tensor both = Tensor::empty({a.size(0), a.size(1) + b.size(1)}, a.dtype(), a.device());
  copy_into(a, both.narrow(1, 0, a.size(1)));
  copy_into(b, both.narrow(1, a.size(1), b.size(1)));
  return both;
}

/// Fills `indices` with `along`, laid on one axis of a grid and repeated over the others.
void spread(const Tensor& along, const Shape& grid, int axis, const Tensor& indices) {
  Shape placed = DimSet::all(grid.size()).reduce(grid, true);
  placed[axis] = along.numel();
  copy_into(reshaped(along, placed), reshaped(indices, grid));
}

/// Whether `block_numbers` cannot overflow.
bool has_block_numbers(const Pattern& pattern) {
  double blocks = 1;
  for (const std::int64_t extent : pattern.sparse_shape()) blocks *= static_cast<double>(extent);
  return blocks < 0x1p62;
}

/// The rows that a coalesced tensor has at the `wanted` entries of its split, or zeros.
Tensor looked_up(const SparseTensor& source, const Pattern& wanted) {
  const Tensor stored = block_numbers(*source.pattern);
  const Tensor sought = block_numbers(wanted);
  const Tensor picks = sought.empty_like(DType::int64);
  Backend& backend = backend_for(picks);
  backend.count_below(stored.narrow(0, 0, stored.numel() - 1), sought, false, picks);
  const Tensor met = picks.empty_like(DType::int64);
  backend.gather(stored, 0, picks, met);
  const Tensor found = picks.empty_like(DType::boolean);
  const MapInput numbers[] = {met, sought};
  backend.map(Map::eq, DType::int64, numbers, found);
  Tensor rows = take_rows(source.rows(), picks);
  map_into(rows, Map::where, {found.unsqueeze(1), rows, 0});
  return rows;
}

}  // namespace

Tensor group_of_each(const Groups& groups) {
  const Tensor by_slot = groups.order.empty_like(DType::int64);
  Tensor by_entry = groups.order.empty_like(DType::int64);
  backend_for(by_slot).segment_ids(groups.offsets, by_slot);
  backend_for(by_slot).scatter(Scatter::assign, by_slot, 0, groups.order, by_entry);
  return by_entry;
}

SparseTensor summed_by_group(const Groups& groups, const Shape& shape, const Tensor& table,
                             GatherReduce entries) {
  auto pattern = make_ref<Pattern>(shape, groups.keys, true);
  SparseTensor result{pattern,
                      Tensor::empty(pattern->values_shape(), table.dtype(), table.device())};
  entries.offsets = groups.offsets;
  entries.slots = groups.order.numel();
  entries.order = groups.order;
  backend_for(table).gather_reduce(entries, table, result.rows());
  return result;
}

SparseTensor coalesced(const SparseTensor& tensor) {
  const Pattern& pattern = *tensor.pattern;
  if (pattern.coalesced) return tensor;
  return summed_by_group(grouped(pattern.indices, pattern), pattern.shape, tensor.rows());
}

Ref<Pattern> distinct(const Ref<Pattern>& pattern) {
  if (pattern->coalesced) return pattern;
  return make_ref<Pattern>(pattern->shape, grouped(pattern->indices, *pattern).keys, true);
}

Ref<Pattern> split_finer(const Ref<Pattern>& pattern, int sparse_dim) {
  const int old_dim = pattern->sparse_dim();
  if (old_dim == sparse_dim) return pattern;
  const Device device = pattern->indices.device();
  const Shape grid = join({pattern->nnz()}, pattern->shape.slice(old_dim, sparse_dim));
  const Tensor indices =
      Tensor::empty({sparse_dim, pattern->nnz() == 0 ? 0 : grid.numel()}, DType::int64, device);
  for (int dim = 0; dim < sparse_dim && indices.numel() > 0; ++dim) {
    const Tensor along =
        dim < old_dim ? pattern->indices.select(0, dim) : iota_tensor(pattern->shape[dim], device);
    spread(along, grid, std::max(dim - old_dim + 1, 0), indices.select(0, dim));
  }
  return make_ref<Pattern>(pattern->shape, indices, pattern->coalesced);
}

Ref<Pattern> broadcast(const Ref<Pattern>& pattern, const Shape& shape) {
  if (pattern->shape == shape) return pattern;
  const Device device = pattern->indices.device();
  const int added = shape.size() - pattern->shape.size();
  const int sparse_dim = added + pattern->sparse_dim();
  const auto grows = [&](int dim) {
    return dim < added || pattern->shape[dim - added] != shape[dim];
  };
  Shape grid{pattern->nnz()};
  for (int dim = 0; dim < sparse_dim; ++dim) {
    if (grows(dim)) grid.push_back(shape[dim]);
  }
  const Tensor indices =
      Tensor::empty({sparse_dim, pattern->nnz() == 0 ? 0 : grid.numel()}, DType::int64, device);
  for (int dim = 0, axis = 0; dim < sparse_dim && indices.numel() > 0; ++dim) {
    const Tensor along =
        grows(dim) ? iota_tensor(shape[dim], device) : pattern->indices.select(0, dim - added);
    spread(along, grid, grows(dim) ? ++axis : 0, indices.select(0, dim));
  }
  return make_ref<Pattern>(shape, indices, pattern->coalesced && grid.size() == 1);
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
  const Tensor indices = concatenated(left.pattern->indices, right.pattern->indices);
  return summed_by_group(grouped(indices, *left.pattern), a.pattern->shape, left.rows(),
                         {.more_rows = right.rows()});
}

SparseTensor sum_of(const SparseTensor& first, std::span<const SparseTensor> more) {
  std::vector<SparseTensor> terms(more.begin(), more.end());
  terms.insert(terms.begin(), first);
  std::erase_if(terms, [](const SparseTensor& term) { return term.pattern->nnz() == 0; });
  if (terms.size() < 2) return terms.empty() ? first : terms[0];
  int sparse_dim = 0;
  for (const SparseTensor& term : terms)
    sparse_dim = std::max(sparse_dim, term.pattern->sparse_dim());
  std::int64_t entries = 0;
  for (SparseTensor& term : terms) {
    term = split_finer(coalesced(term), sparse_dim);
    entries += term.pattern->nnz();
  }
  if (terms.size() == 2) return sum_of(terms[0], terms[1]);

  const auto for_each_term = [&](const Tensor& all, const auto& visit) {
    for (std::int64_t start = 0; const SparseTensor& term : terms) {
      visit(term, all.narrow(all.dim() - 1, start, term.pattern->nnz()));
      start += term.pattern->nnz();
    }
  };
  const Device device = first.values.device();
  const Tensor indices = Tensor::empty({sparse_dim, entries}, DType::int64, device);
  for_each_term(indices, [](const SparseTensor& term, const Tensor& own) {
    copy_into(term.pattern->indices, own);
  });
  const Groups groups = grouped(indices, *terms[0].pattern);
  const auto pattern = make_ref<Pattern>(first.pattern->shape, groups.keys, true);
  SparseTensor sum{pattern, filled(pattern->values_shape(), 0, first.values.dtype(), device)};
  if (sum.values.numel() == 0) return sum;
  for_each_term(group_of_each(groups), [&](const SparseTensor& term, const Tensor& rows) {
    backend_for(device).add_rows(term.rows(), rows, sum.rows());
  });
  return sum;
}

void add_into(const Tensor& dense, const SparseTensor& tensor) {
  if (tensor.values.numel() == 0) return;
  const SparseTensor summed = coalesced(tensor);
  const Tensor target = contiguous(dense);
  backend_for(target).add_rows(summed.rows(), block_numbers(*summed.pattern),
                               as_blocks(target, *summed.pattern));
  if (!dense.is_contiguous()) copy_into(target, dense);
}

Tensor densified(const SparseTensor& tensor) {
  Tensor dense = filled(tensor.pattern->shape, 0, tensor.values.dtype(), tensor.values.device());
  add_into(dense, tensor);
  return dense;
}

Tensor row_starts(const Pattern& pattern, std::int64_t count) {
  const Tensor rows = iota_tensor(count, pattern.indices.device());
  Tensor starts = rows.empty_like(DType::int64);
  backend_for(rows).count_below(pattern.indices.select(0, 0), rows, false, starts);
  return starts;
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
  if (source.pattern->coalesced && has_block_numbers(*wanted))
    return reshaped(looked_up(source, *wanted), pattern->values_shape());

  // Group both sets of indices together. The wanted ones stand for a row that is skipped.
  const Groups groups = grouped(concatenated(source.pattern->indices, wanted->indices), *wanted);
  const Tensor rows = iota_tensor(groups.order.numel(), tensor.values.device());
  map_into(rows, Map::minimum, {rows, stored});
  const SparseTensor merged =
      summed_by_group(groups, pattern->shape, source.rows(), {.rows = rows, .skip = stored});
  const Tensor picks = group_of_each(groups).narrow(0, stored, wanted->nnz());
  return reshaped(take_rows(merged.rows(), picks), pattern->values_shape());
}

}  // namespace ember::detail
