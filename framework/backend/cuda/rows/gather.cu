// Kernels that read or write elements at data-dependent indices. No result depends on the order in
// which threads run.

#include <cstring>
#include <type_traits>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/common/value_ranges.hpp"
#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/reduce/radix_sort.hpp"
#include "framework/backend/cuda/runtime/launch.cuh"
#include "framework/backend/cuda/vector/elements.cuh"
#include "framework/backend/cuda/vector/offset_calculator.cuh"

namespace ember::detail::cuda {
namespace {

/// Up to this many values along `dim` are scattered serially by one thread. A float32 sum of so
/// many is within 1e-5 of the sum of magnitudes.
constexpr std::int64_t longest_line = 128;

/// Pairs the elements of `values` with their places in a table.
class IndexedOffsets {
 public:
  /// Offsets into `values` and the table.
  struct Pair {
    std::int64_t value;
    std::int64_t place;
  };

  /// It walks over `shape`: that of the index, or the starts of its lines along `dim`.
  IndexedOffsets(const Shape& shape, const Tensor& values, int dim, const Tensor& index,
                 const Tensor& table)
      : index_(index.data<const std::int64_t>()),
        value_step_(values.stride(dim)),
        index_step_(index.stride(dim)),
        place_step_(table.stride(dim)) {
    Layout across = table.layout();
    across.strides[dim] = 0;
    offsets_ = OffsetCalculator<3>(
        LoopPlan(shape, std::array<const Layout*, 3>{&values.layout(), &index.layout(), &across}));
  }

  /// Calls `visit` with `count` pairs along `dim`, from the `i`th point of the walk.
  template <class Visit>
  __device__ void along(std::int64_t i, std::int64_t count, Visit visit) const {
    const auto offsets = offsets_.at(i);
    for (std::int64_t step = 0; step < count; ++step) {
      visit(Pair{offsets[0] + step * value_step_,
                 offsets[2] + index_[offsets[1] + step * index_step_] * place_step_});
    }
  }

 private:
  OffsetCalculator<3> offsets_;
  const std::int64_t* index_;
  std::int64_t value_step_;
  std::int64_t index_step_;
  std::int64_t place_step_;
};

template <class T>
void gather_elements(Queue& queue, const IndexedOffsets& indexed, const Tensor& table,
                     const Tensor& out) {
  const T* const from = table.data<const T>();
  T* const to = out.data<T>();
  for_each(queue, out.numel(), [=] __device__(std::int64_t i) {
    indexed.along(i, 1, [&](IndexedOffsets::Pair pair) { to[pair.value] = from[pair.place]; });
  });
}

/// The unsigned integer of T's size that atomics take.
template <class T>
using AtomicWord = std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>;

/// Whether the element with the bits `next` replaces that with `old`. NaN wins, and the bits settle
/// ties, so the outcome does not depend on which came first.
template <class T>
__device__ bool replaces(bool wants_max, AtomicWord<T> next, AtomicWord<T> old) {
  T a;
  T b;
  memcpy(&a, &next, sizeof a);
  memcpy(&b, &old, sizeof b);
  if (a < b || b < a) return (b < a) == wants_max;
  const bool next_is_nan = a != a;
  const bool old_is_nan = b != b;
  return next_is_nan == old_is_nan ? next < old : next_is_nan;
}

class Scatterer {
 public:
  Scatterer(Queue& queue, int dim, const Tensor& index) : queue_(queue), dim_(dim), index_(index) {}

  /// No two lines meet in the table, so each can have a thread.
  template <Scatter kind, class T>
  void by_lines(const Tensor& values, const Tensor& table) const {
    const Shape starts = DimSet::only(dim_).reduce(index_.shape(), true);
    const IndexedOffsets indexed(starts, values, dim_, index_, table);
    const std::int64_t length = index_.size(dim_);
    const T* const from = values.data<const T>();
    T* const to = table.data<T>();
    for_each(queue_, starts.numel(), [=] __device__(std::int64_t line) {
      indexed.along(line, length, [&](IndexedOffsets::Pair pair) {
        const T value = from[pair.value];
        to[pair.place] = kind == Scatter::add        ? static_cast<T>(to[pair.place] + value)
                         : kind == Scatter::multiply ? static_cast<T>(to[pair.place] * value)
                                                     : value;
      });
    });
  }

  /// A stable sort by place brings together the values that meet. The last is assigned, or all are
  /// multiplied in order by the thread of the first.
  template <Scatter kind, class T>
  void by_sorting(const Tensor& values, const Tensor& table) const {
    const std::int64_t count = index_.numel();
    const Tensor keys = offsets_in(table);
    const Tensor order = iota_tensor(count, table.device());
    radix_sort(queue_, keys, {bits_for(table.layout().reach())}, order);
    const Tensor listed = contiguous(values);
    const auto* const place = keys.data<const std::int64_t>();
    const auto* const turn = order.data<const std::int64_t>();
    const T* const from = listed.data<const T>();
    T* const to = table.data<T>();
    for_each(queue_, count, [=] __device__(std::int64_t i) {
      const std::int64_t own = place[turn[i]];
      if (kind == Scatter::assign) {
        if (i + 1 == count || place[turn[i + 1]] != own) to[own] = from[turn[i]];
      } else if (i == 0 || place[turn[i - 1]] != own) {
        T product = to[own];
        for (std::int64_t j = i; j < count && place[turn[j]] == own; ++j)
          product = static_cast<T>(product * from[turn[j]]);
        to[own] = product;
      }
    });
  }

  /// Assigns or multiplies.
  template <Scatter kind, class T>
  void in_order(const Tensor& values, const Tensor& table) const {
    if (index_.size(dim_) <= longest_line) return by_lines<kind, T>(values, table);
    by_sorting<kind, T>(values, table);
  }

  /// An extreme is the same in any order.
  template <class T>
  void keep_extremes(bool wants_max, const Tensor& values, const Tensor& table) const {
    const IndexedOffsets indexed(index_.shape(), values, dim_, index_, table);
    const auto* const from = values.data<const AtomicWord<T>>();
    auto* const to = table.data<AtomicWord<T>>();
    for_each(queue_, index_.numel(), [=] __device__(std::int64_t i) {
      indexed.along(i, 1, [&](IndexedOffsets::Pair pair) {
        const AtomicWord<T> next = from[pair.value];
        for (AtomicWord<T> old = to[pair.place]; replaces<T>(wants_max, next, old);) {
          const AtomicWord<T> seen = atomicCAS(to + pair.place, old, next);
          if (seen == old) break;
          old = seen;
        }
      });
    });
  }

  /// The table's elements are rows of width 1 on the sparse path.
  void add_grouped(const Tensor& values, const Tensor& table) const {
    Layout column = Layout::contiguous({table.layout().reach(), 1});
    column.offset = table.layout().offset;
    backend_for(table).add_by_id({.rows = column.shape[0],
                                  .ids = offsets_in(table).select(0, 0),
                                  .upstream = reshaped(values, {index_.numel(), 1})},
                                 table.view(column));
  }

  /// Sums of int64 are the same in any order.
  void add_atomically(const Tensor& values, const Tensor& table) const {
    using Word = unsigned long long;  // what `atomicAdd` takes
    const IndexedOffsets indexed(index_.shape(), values, dim_, index_, table);
    const Word* const from = values.data<const Word>();
    Word* const to = table.data<Word>();
    for_each(queue_, index_.numel(), [=] __device__(std::int64_t i) {
      indexed.along(
          i, 1, [&](IndexedOffsets::Pair pair) { atomicAdd(to + pair.place, from[pair.value]); });
    });
  }

  /// Each value's place as an offset into the table, in row-major order: [1, values].
  [[nodiscard]] Tensor offsets_in(const Tensor& table) const {
    const Tensor offsets = index_.empty_like(DType::int64);
    const IndexedOffsets indexed(index_.shape(), offsets, dim_, index_, table);
    auto* const to = offsets.data<std::int64_t>();
    for_each(queue_, index_.numel(), [=] __device__(std::int64_t i) {
      indexed.along(i, 1, [&](IndexedOffsets::Pair pair) { to[pair.value] = pair.place; });
    });
    return reshaped(offsets, {1, offsets.numel()});
  }

 private:
  Queue& queue_;
  int dim_;
  const Tensor& index_;
};

}  // namespace

void CudaBackend::gather(const Tensor& table, int dim, const Tensor& index, const Tensor& out) {
  if (out.numel() == 0) return;
  const IndexedOffsets indexed(out.shape(), out, dim, index, table);
  dispatch_bits(out.dtype(), [&]<class T>() { gather_elements<T>(queue_, indexed, table, out); });
  learn_from_gather(table, out);
}

void CudaBackend::scatter(Scatter kind, const Tensor& values, int dim, const Tensor& index,
                          const Tensor& table) {
  if (index.numel() == 0) return;
  const Scatterer scatterer(queue_, dim, index);
  if (kind == Scatter::assign) {
    return dispatch_bits(table.dtype(),
                         [&]<class T>() { scatterer.in_order<Scatter::assign, T>(values, table); });
  }

  const DType wide = is_floating(table.dtype()) ? widened(table.dtype()) : DType::int64;
  const Tensor terms = converted(values, wide);
  const Tensor totals = converted(table, wide);
  const bool wants_max = kind == Scatter::max;
  if (wide == DType::int64) {
    if (kind == Scatter::add) {
      scatterer.add_atomically(terms, totals);
    } else if (kind == Scatter::multiply) {
      scatterer.in_order<Scatter::multiply, std::uint64_t>(terms, totals);
    } else {
      scatterer.keep_extremes<std::int64_t>(wants_max, terms, totals);
    }
  } else {
    dispatch_wide("scatter", wide, [&]<class T>() {
      if (kind == Scatter::multiply) return scatterer.in_order<Scatter::multiply, T>(terms, totals);
      if (kind != Scatter::add) return scatterer.keep_extremes<T>(wants_max, terms, totals);
      if (index.size(dim) > longest_line) return scatterer.add_grouped(terms, totals);
      scatterer.by_lines<Scatter::add, T>(terms, totals);
    });
  }
  if (wide != table.dtype()) copy(totals, table);
}

}  // namespace ember::detail::cuda
