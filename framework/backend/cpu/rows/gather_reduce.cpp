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

/// `only_where` as a bit for each column of each entry, which is far less to read for each slot.
Tensor chosen_columns(const GatherReduce& plan) {
  if (!plan.only_where.defined()) return {};
  const std::int64_t height = plan.only_where.size(0);
  const std::int64_t width = plan.only_where.size(1);
  const std::int64_t entries = plan.rows.defined() ? plan.rows.numel() : height;
  const std::int64_t words = ceil_div(width, 64);
  Tensor chosen = Tensor::empty({entries * words}, DType::int64);
  auto* const bits = reinterpret_cast<std::uint64_t*>(chosen.data<std::int64_t>());
  parallel_for(entries * words, 16384, [&](std::int64_t begin, std::int64_t end) {
    std::fill(bits + begin, bits + end, 0);
  });
  parallel_for(
      height, ceil_div(16384, width + 1),
      [=, rows = plan.rows.data_or_null<const std::int64_t>(),
       wanted = plan.only_where.data<const std::int64_t>()](std::int64_t begin, std::int64_t end) {
        for (std::int64_t row = begin; row < end; ++row) {
          for (std::int64_t column = 0; column < width; ++column) {
            const std::int64_t entry = wanted[row * width + column];
            if (entry >= 0 && entry < entries && (rows != nullptr ? rows[entry] : entry) == row)
              bits[entry * words + (column >> 6)] |= std::uint64_t{1} << (column & 63);
          }
        }
      });
  return chosen;
}

template <class S, class Stored, bool is_plain>
class SegmentLoop {
  using Reducer = SegmentReducer<S, Stored, is_plain>;

 public:
  /// Results go to `out`, or if that is undefined, to `sink`.
  SegmentLoop(const GatherReduce& plan, const Tensor& table, const Tensor& out,
              const TileSink* sink)
      : chosen_(chosen_columns(plan)),
        reducer_(plan, table, chosen_),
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
      const std::int64_t last = first_from(end);
      if (first == last) return;
      if (kind_ == Kind::max) return find_maxima(first, last);
      // A segment that is split is longer than a task, so it is the last of its own.
      sum_range(first, is_split(last - 1) ? last - 1 : last);
      if (is_split(last - 1) && !is_shared(last - 1)) sum_in_parts(last - 1);
    });

    for (std::int64_t end = grain_, previous = -1; end < work; end += grain_) {
      const std::int64_t segment = first_from(end) - 1;
      if (std::exchange(previous, segment) != segment && is_shared(segment)) sum_in_parts(segment);
    }
  }

 private:
  static constexpr std::int64_t elements_per_task = 65536;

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

  /// Whether it is so much of the work that all threads should take its parts.
  [[nodiscard]] bool is_shared(std::int64_t segment) const {
    return is_split(segment) && start(segment + 1) - start(segment) > slots_ / 4 / threads_;
  }

  void sum_range(std::int64_t first, std::int64_t last) const {
    const Scratch<S> rows(sink_ != nullptr ? SegmentTile::capacity * width_ : 0);
    std::int64_t counts[SegmentTile::capacity];
    SegmentTile tile{.count = 0, .bounds = {}, .divisors = kind_ == Kind::mean ? counts : nullptr};
    for (; first < last; first += tile.count) {
      tile.count = std::min(SegmentTile::capacity, last - first);
      for (std::int64_t i = 0; i <= tile.count; ++i) tile.bounds[i] = start(first + i);
      if (kind_ == Kind::mean || counts_ != nullptr) {
        for (std::int64_t i = 0; i < tile.count; ++i) counts[i] = note_count(first + i);
      }
      reducer_.sum(tile, sink_ != nullptr ? rows.data() : out_ + first * out_stride_, out_stride_);
      if (sink_ != nullptr) (*sink_)(first, first + tile.count, rows.data());
    }
  }

  /// Returns the number of the segment's entries that count.
  HWY_INLINE std::int64_t note_count(std::int64_t segment) const {
    const std::int64_t count = reducer_.count(start(segment), start(segment + 1));
    if (counts_ != nullptr) counts_[segment] = count;
    return count;
  }

  HWY_NOINLINE void find_maxima(std::int64_t first, std::int64_t last) const {
    const Reducer reducer = reducer_;
    for (std::int64_t segment = first; segment < last; ++segment) {
      const std::int64_t begin = start(segment);
      const std::int64_t end = start(segment + 1);
      if (end - begin > UINT32_MAX)
        fail("a maximum over {} rows is beyond the limit of 2^32", end - begin);
      S* const row = out_ + segment * out_stride_;
      if (note_count(segment) == 0) {
        std::fill_n(row, width_, S(0));
        if (winners_ != nullptr) std::fill_n(winners_ + segment * width_, width_, -1);
      } else if (winners_ != nullptr) {
        reducer.template max<true>(begin, end, row, winners_ + segment * width_);
      } else {
        reducer.template max<false>(begin, end, row, nullptr);
      }
    }
  }

  /// One long segment. It has the same bits whether one thread takes the parts or all do.
  void sum_in_parts(std::int64_t segment) const {
    const std::int64_t first = start(segment);
    const std::int64_t length = start(segment + 1) - first;
    const std::int64_t part_size = std::max(grain_, ceil_div(length, 256));
    const std::int64_t parts = ceil_div(length, part_size);
    const Scratch<Widened<S>> sums(parts * width_);
    parallel_for(length, part_size, [&](std::int64_t begin, std::int64_t end) {
      reducer_.sum({.count = 1, .bounds = {first + begin, first + end}, .divisors = nullptr},
                   sums.data() + begin / part_size * width_, width_);
    });
    const std::int64_t count = note_count(segment);
    const std::int64_t divisor = kind_ == Kind::mean ? std::max<std::int64_t>(count, 1) : 1;
    const Scratch<double> totals(width_);
    std::fill_n(totals.data(), width_, 0);
    for (std::int64_t part = 0; part < parts; ++part) {
      for (std::int64_t column = 0; column < width_; ++column)
        totals[column] += sums[part * width_ + column];
    }
    const Scratch<S> row(sink_ != nullptr ? width_ : 0);
    S* const out = sink_ != nullptr ? row.data() : out_ + segment * out_stride_;
    for (std::int64_t column = 0; column < width_; ++column)
      out[column] = S(totals[column] / static_cast<double>(divisor));
    if (sink_ != nullptr) (*sink_)(segment, segment + 1, out);
  }

  Tensor chosen_;
  Reducer reducer_;
  Kind kind_;
  const std::int64_t* offsets_;
  std::int64_t slots_;
  std::int64_t segments_;
  std::int64_t width_;
  std::int64_t grain_;
  std::int64_t threads_ = get_num_threads();
  S* out_;
  std::int64_t out_stride_;
  const TileSink* sink_;
  std::int64_t* counts_;
  std::int64_t* winners_;
};

void reduce_segments(const GatherReduce& plan, const Tensor& table, const Tensor& out,
                     const TileSink* sink) {
  const auto run = [&]<class S, class Stored = S>() {
    if (is_plain_reduction(plan)) return SegmentLoop<S, Stored, true>(plan, table, out, sink).run();
    SegmentLoop<S, Stored, false>(plan, table, out, sink).run();
  };
  if (plan.scale_offset.defined()) return run.operator()<float, std::uint8_t>();
  dispatch_floating("gather_reduce", table.dtype(), run);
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
