// Steps on many tables at once. One sort groups the ids of all: each table's keys lie above those
// of the table before, so its entries keep their range of slots. Nothing waits to learn how many
// ids are distinct: results have room for the most there can be, and are padded.

#include "framework/backend/common/deferred.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/nn/update.hpp"
#include "framework/backend/cuda/reduce/radix_sort.hpp"
#include "framework/backend/cuda/rows/search.cuh"
#include "framework/backend/cuda/runtime/batch.cuh"
#include "framework/backend/cuda/vector/elements.cuh"
#include "framework/backend/cuda/vector/math.cuh"
#include "framework/backend/cuda/vector/offset_calculator.cuh"

namespace ember::detail::cuda {
namespace {

/// The most ids that can be distinct.
std::int64_t most_distinct(const DeferredGradient& gradient) {
  return std::min(gradient.ids.numel(), gradient.rows);
}

/// One table's share of the arrays that the sort works on. A skipped entry has the id `rows`.
struct SortedRange {
  std::int64_t first;  ///< of its slots
  std::int64_t count;
  std::int64_t lowest_key;
  std::int64_t rows;
  std::int64_t* keys;
  std::int64_t* order;
};

/// Gives each entry its key, and its bag if there are bags.
struct ListEntries {
  SortedRange range;
  const std::int64_t* ids;
  std::int64_t skip;
  const std::int64_t* offsets;
  std::int64_t bag_count;
  std::int64_t* bags;

  __device__ void operator()(std::int64_t i) const {
    range.keys[range.first + i] = range.lowest_key + (ids[i] == skip ? range.rows : ids[i]);
    range.order[range.first + i] = range.first + i;
    if (bags != nullptr) bags[i] = segment_of(offsets, bag_count, i);
  }
};

/// Writes a table's `Groups`. Those past the distinct ids are empty and have the key `rows`, but
/// for the last, which takes the skipped entries.
struct ListGroups {
  SortedRange range;
  const std::int64_t* started;  ///< for each of its slots, the groups of all tables up to there
  std::int64_t groups;
  std::int64_t* distinct;
  std::int64_t* offsets;
  std::int64_t* order;

  __device__ void operator()(std::int64_t i) const {
    if (i < range.count) order[i] = range.order[range.first + i] - range.first;
    if (i >= groups) return;
    const std::int64_t last = range.count - 1;
    const std::int64_t end = started[last] + (id_at(last) == range.rows ? 0 : 1);
    const std::int64_t slot = count_less(started, range.count, minimum(started[0] + i, end));
    offsets[i] = slot;
    distinct[i] = slot < range.count ? id_at(slot) : range.rows;
  }

  [[nodiscard]] __device__ std::int64_t id_at(std::int64_t slot) const {
    return range.keys[range.order[range.first + slot]] - range.lowest_key;
  }
};

struct TableGroups {
  Groups groups;  ///< one more than `most_distinct`
  Tensor bags;    ///< of each entry, if there are bags
};

/// A gradient without entries gets no groups.
std::vector<TableGroups> group_tables(Queue& queue, std::span<const DeferredGradient> gradients) {
  const auto integers = [&](const Shape& shape) {
    return Tensor::empty(shape, DType::int64, queue.device());
  };
  std::vector<TableGroups> tables(gradients.size());
  std::int64_t count = 0;
  for (const DeferredGradient& gradient : gradients)
    count += most_distinct(gradient) > 0 ? gradient.ids.numel() : 0;
  if (count == 0) return tables;

  const Tensor keys = integers({1, count});
  const Tensor order = integers({count});
  const Tensor starts = integers({1, count, 1});
  const Tensor started = integers({1, count, 1});
  Batch<ListEntries> list_entries;
  Batch<ListGroups> list_groups;
  SortedRange range{0, 0, 0, 0, keys.data<std::int64_t>(), order.data<std::int64_t>()};
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    const DeferredGradient& gradient = gradients[i];
    if (most_distinct(gradient) == 0) continue;
    const std::int64_t padded = most_distinct(gradient) + 1;
    range.count = gradient.ids.numel();
    range.rows = gradient.rows;
    Groups& groups = tables[i].groups;
    groups = {integers({1, padded}), integers({padded}), integers({range.count})};
    if (gradient.offsets.defined()) tables[i].bags = integers({range.count});
    list_entries.add(range.count,
                     {range, gradient.ids.data<const std::int64_t>(), gradient.skip,
                      gradient.offsets.data_or_null<const std::int64_t>(), gradient.offsets.numel(),
                      tables[i].bags.data_or_null<std::int64_t>()});
    list_groups.add(std::max(range.count, padded),
                    {range, started.data<const std::int64_t>() + range.first, padded,
                     groups.keys.data<std::int64_t>(), groups.offsets.data<std::int64_t>(),
                     groups.order.data<std::int64_t>()});
    range.first += range.count;
    range.lowest_key += range.rows + 1;
  }

  list_entries.run(queue);
  radix_sort(queue, keys, {bits_for(range.lowest_key)}, order);
  auto* const is_start = starts.data<std::int64_t>();
  for_each(queue, count, [=] __device__(std::int64_t i) {
    is_start[i] = i == 0 || range.keys[range.order[i]] != range.keys[range.order[i - 1]] ? 1 : 0;
  });
  backend_for(queue.device()).cumsum(starts, false, started);
  list_groups.run(queue);
  return tables;
}

/// Makes the rows of an upstream gradient contiguous, and divides each by its count if it has one.
template <class S>
struct PackUpstream {
  const S* from;
  std::int64_t row_stride;
  std::int64_t column_stride;
  FastDivmod width;
  const std::int64_t* counts;
  S* to;

  __device__ void operator()(std::int64_t i) const {
    const auto [row, column] = width.divide(i);
    const S x = from[row * row_stride + column * column_stride];
    to[i] = counts != nullptr ? cast<S>(widen(x) / cast<Widened<S>>(counts[row])) : x;
  }
};

/// Fills the `sums` of the gradients that hold `S`.
template <class S>
void sum_groups(Queue& queue, std::span<const DeferredGradient> gradients,
                std::span<const TableGroups> tables, std::span<DeferredGradient> sums) {
  Batch<PackUpstream<S>> pack;
  std::vector<GatherTask> tasks;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    const Tensor& upstream = gradients[i].upstream;
    if (upstream.dtype() != dtype_of<S>) continue;
    const std::int64_t most = most_distinct(gradients[i]);
    const Tensor out = Tensor::empty({most + 1, upstream.size(1)}, dtype_of<S>, queue.device());
    const Tensor ids = most > 0 ? tables[i].groups.keys.select(0, 0) : gradients[i].ids;
    sums[i] = DeferredGradient::reduced(gradients[i].rows, ids.narrow(0, 0, most),
                                        out.narrow(0, 0, most));
    if (most == 0) continue;

    // For these two, `gather_for` would launch kernels of its own.
    DeferredGradient plain = gradients[i];
    plain.offsets = plain.counts = {};
    if (gradients[i].counts.defined() || (upstream.size(1) > 1 && upstream.stride(1) != 1)) {
      plain.upstream = upstream.empty_like(dtype_of<S>);
      pack.add(upstream.numel(),
               {upstream.data<const S>(), upstream.stride(0), upstream.stride(1),
                FastDivmod(upstream.size(1)),
                gradients[i].counts.data_or_null<const std::int64_t>(), plain.upstream.data<S>()});
    }
    GatherTask& task = tasks.emplace_back(gather_for(plain, tables[i].groups));
    task.plan.rows = tables[i].bags;
    task.out = out;
  }
  pack.run(queue);
  backend_for(queue.device()).gather_reduce_all(tasks);
}

std::vector<DeferredGradient> reduce_all_by_id(Queue& queue,
                                               std::span<const DeferredGradient> gradients) {
  const std::vector<TableGroups> tables = group_tables(queue, gradients);
  std::vector<DeferredGradient> sums(gradients.size());
  sum_groups<Float16>(queue, gradients, tables, sums);
  sum_groups<BFloat16>(queue, gradients, tables, sums);
  sum_groups<float>(queue, gradients, tables, sums);
  sum_groups<double>(queue, gradients, tables, sums);
  return sums;
}

}  // namespace

DeferredGradient CudaBackend::reduce_by_id(const DeferredGradient& gradient) {
  return reduce_all_by_id(queue_, {&gradient, 1})[0];
}

void CudaBackend::update_tables(std::span<const TableUpdate> tables) {
  std::vector<DeferredGradient> unreduced;
  for (const TableUpdate& table : tables) {
    if (!table.gradient.is_reduced) unreduced.push_back(table.gradient);
  }
  const std::vector<DeferredGradient> reduced = reduce_all_by_id(queue_, unreduced);

  std::vector<PendingUpdate> updates;
  auto next = reduced.begin();
  for (const TableUpdate& table : tables) {
    const DeferredGradient& sums = table.gradient.is_reduced ? table.gradient : *next++;
    updates.push_back({&table.rule, table.tensors});
    updates.back().tensors.gradient = sums.upstream;
    updates.back().tensors.rows = sums.ids;
  }
  update_together(queue_, updates);
}

}  // namespace ember::detail::cuda
