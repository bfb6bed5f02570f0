// Splits the segments of a GatherReduce among threads. Each row of the result has one writer.

#include <algorithm>
#include <cstring>
#include <utility>

#include "framework/backend/common/gather_setup.hpp"
#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/cpu/rows/tables.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/memory/allocator.hpp"
#include "framework/core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/rows/gather_reduce.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/rows/segment-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

using Kind = GatherReduce::Kind;

template <class S, class Stored = S>
class SegmentLoop {
 public:
  /// Results go to `out`, or if that is undefined, to `sink`.
  SegmentLoop(const GatherReduce& plan, const Tensor& table, const Tensor& out,
              const TileSink* sink)
      : reducer_(plan, table),
        kind_(plan.kind),
        offsets_(plan.offsets.data_or_null<const std::int64_t>()),
        slots_(plan.slots),
        segments_(out.defined() ? out.size(0) : plan.offsets.numel()),
        width_(table.size(1)),
        grain_(std::max<std::int64_t>(elements_per_task / std::max<std::int64_t>(width_, 32), 16)),
        out_(out.data_or_null<S>()),
        out_stride_(out.defined() ? out.stride(0) : width_),
        sink_(sink),
        counts_(plan.counts.data_or_null<std::int64_t>()),
        winners_(plan.winners.data_or_null<std::int64_t>()) {}

  /// Work is counted as slots plus segments, so the load is balanced however skewed the lengths.
  void run() const {
    const std::int64_t work = slots_ + segments_;
    parallel_for(work, grain_, [this](std::int64_t begin, std::int64_t end) {
      const std::int64_t first = first_from(begin);
      if (sink_ != nullptr) return reduce_tiles(first, first_from(end));
      reduce_range(first, first_from(end), out_ + first * out_stride_);
    });

    // A segment that is left out is longer than a task, so it was the last of its own.
    for (std::int64_t end = grain_, previous = -1; end < work; end += grain_) {
      const std::int64_t segment = first_from(end) - 1;
      if (std::exchange(previous, segment) == segment || !is_split(segment)) continue;
      const Scratch<S> row(sink_ != nullptr ? width_ : 0);
      sum_in_parallel(segment, sink_ != nullptr ? row.data() : out_ + segment * out_stride_);
      if (sink_ != nullptr) (*sink_)(segment, segment + 1, row.data());
    }
  }

 private:
  static constexpr std::int64_t elements_per_task = 65536;
  /// Few, so that the prefetches of what takes a tile overlap with reducing the next.
  static constexpr std::int64_t tile_rows = 8;

  [[nodiscard]] HWY_INLINE std::int64_t start(std::int64_t segment) const {
    return segment == segments_ ? slots_ : offsets_ != nullptr ? offsets_[segment] : segment;
  }

  /// The first segment that has at least this much work before it.
  [[nodiscard]] std::int64_t first_from(std::int64_t work) const {
    std::int64_t low = 0;
    for (std::int64_t high = segments_; low < high;) {
      const std::int64_t middle = (low + high) / 2;
      if (start(middle) + middle < work) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  [[nodiscard]] HWY_INLINE bool is_split(std::int64_t segment) const {
    return start(segment + 1) - start(segment) > 4 * grain_ && kind_ != Kind::max;
  }

  void reduce_tiles(std::int64_t first, std::int64_t last) const {
    if (first < last && is_split(last - 1)) --last;
    const Scratch<S> tile(tile_rows * width_);
    for (; first < last; first += tile_rows) {
      const std::int64_t end = std::min(first + tile_rows, last);
      reduce_range(first, end, tile.data());
      (*sink_)(first, end, tile.data());
    }
  }

  HWY_NOINLINE void reduce_range(std::int64_t first, std::int64_t last, S* out) const {
    const auto reducer = reducer_;  // a local, which the stores below cannot alias
    for (std::int64_t segment = first; segment < last; ++segment) {
      const std::int64_t begin = start(segment);
      const std::int64_t end = start(segment + 1);
      const std::int64_t count = reducer.count(begin, end);
      S* const row = out + (segment - first) * out_stride_;
      if (counts_ != nullptr) counts_[segment] = count;
      if (kind_ == Kind::max) {
        find_max(segment, begin, count > 0 ? end : begin, row);
      } else if (!is_split(segment)) {
        reducer.sum(begin, end, kind_ == Kind::mean ? count : 1, row);
      }
    }
  }

  HWY_NOINLINE void find_max(std::int64_t segment, std::int64_t begin, std::int64_t end,
                             S* out) const {
    if (end - begin > UINT32_MAX)
      fail("a maximum over {} rows is beyond the limit of 2^32", end - begin);
    if (begin == end) {
      std::fill_n(out, width_, S(0));
      if (winners_ != nullptr) std::fill_n(winners_ + segment * width_, width_, -1);
    } else if (winners_ != nullptr) {
      reducer_.template max<true>(begin, end, out, winners_ + segment * width_);
    } else {
      reducer_.template max<false>(begin, end, out, nullptr);
    }
  }

  /// One long segment on all threads.
  void sum_in_parallel(std::int64_t segment, S* out) const {
    const std::int64_t first = start(segment);
    const std::int64_t length = start(segment + 1) - first;
    const std::int64_t part_size = std::max(grain_, ceil_div(length, 256));
    const std::int64_t parts = ceil_div(length, part_size);
    const Scratch<Widened<S>> sums(parts * width_);
    parallel_for(length, part_size, [&](std::int64_t begin, std::int64_t end) {
      sum_part(first + begin, first + end, sums.data() + begin / part_size * width_);
    });
    const std::int64_t divisor =
        kind_ == Kind::mean ? std::max<std::int64_t>(reducer_.count(first, first + length), 1) : 1;
    for (std::int64_t column = 0; column < width_; ++column) {
      double total = 0;
      for (std::int64_t part = 0; part < parts; ++part) total += sums[part * width_ + column];
      out[column] = S(total / static_cast<double>(divisor));
    }
  }

  HWY_NOINLINE void sum_part(std::int64_t begin, std::int64_t end, Widened<S>* out) const {
    reducer_.sum(begin, end, 1, out);
  }

  SegmentReducer<S, Stored> reducer_;
  Kind kind_;
  const std::int64_t* offsets_;
  std::int64_t slots_;
  std::int64_t segments_;
  std::int64_t width_;
  std::int64_t grain_;
  S* out_;
  std::int64_t out_stride_;
  const TileSink* sink_;
  std::int64_t* counts_;
  std::int64_t* winners_;
};

void reduce_segments(const GatherReduce& plan, const Tensor& table, const Tensor& out,
                     const TileSink* sink) {
  if (plan.scale_offset.defined())
    return SegmentLoop<float, std::uint8_t>(plan, table, out, sink).run();
  dispatch_floating("gather_reduce", table.dtype(),
                    [&]<class S>() { SegmentLoop<S>(plan, table, out, sink).run(); });
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {
namespace {

/// Calls `move(row of the table, row of the list, bytes)`. Moving bytes serves every dtype.
template <class Move>
void move_rows(const Tensor& table, const Tensor& rows, const Tensor& list, Move move) {
  const auto* picks = rows.data<const std::int64_t>();
  const std::int64_t count = list.size(0);
  const std::int64_t bytes = list.size(1) * size_of(list.dtype());
  const std::int64_t stride = table.stride(0) * size_of(list.dtype());
  if (bytes == 0) return;
  parallel_for(
      count, ceil_div(131072, std::max<std::int64_t>(bytes, 32)),
      [=, scattered = table.bytes(), listed = list.bytes()](std::int64_t begin, std::int64_t end) {
        for (std::int64_t i = begin; i < end; ++i) {
          if (i + prefetch_distance < count)
            prefetch_row(scattered + picks[i + prefetch_distance] * stride, bytes);
          move(scattered + picks[i] * stride, listed + i * bytes, static_cast<std::size_t>(bytes));
        }
      });
}

}  // namespace

void CpuBackend::gather_reduce(const GatherReduce& plan, const Tensor& table, const Tensor& out) {
  if (out.size(0) == 0) return;
  const Tensor source = with_contiguous_rows(table);
  if (is_plain_gather(plan)) {
    move_rows(source, plan.rows, out,
              [](const void* from, void* to, std::size_t bytes) { std::memcpy(to, from, bytes); });
  } else {
    EMBER_FOR_TARGET(reduce_segments)(plan, source, out, nullptr);
  }
}

void CpuBackend::gather_reduce_all(std::span<const GatherTask> tasks) {
  for_each_table(
      tasks, [](const GatherTask& task) { return task.plan.slots * task.table.size(1); },
      [](const GatherTask& task) {
        EMBER_FOR_TARGET(reduce_segments)(task.plan, with_contiguous_rows(task.table), task.out,
                                          nullptr);
      });
}

void reduce_into(TileSink sink, const GatherReduce& plan, const Tensor& table) {
  EMBER_FOR_TARGET(reduce_segments)(plan, with_contiguous_rows(table), {}, &sink);
}

void CpuBackend::put_rows(const Tensor& values, const Tensor& rows, const Tensor& table) {
  move_rows(table, rows, values,
            [](void* to, const void* from, std::size_t bytes) { std::memcpy(to, from, bytes); });
}

void CpuBackend::add_rows(const Tensor& values, const Tensor& rows, const Tensor& table) {
  update({.kind = UpdateRule::Kind::sgd, .lr = -1},
         {.parameter = table, .gradient = values, .rows = rows, .every_row = false});
}

}  // namespace ember::detail::cpu
#endif
