// Reduces rows by segment. A thread takes one packet of columns of one segment, so each element of
// the result has one writer.
//
// Long segments are shared out through a tree. A node of level 1 stands for 32 aligned slots, one
// of level 2 for 32 such nodes, and so on. The nodes that lie within a long segment are reduced
// first, each by threads of its own. The segment is then at most 62 nodes or slots of each level.

#include "framework/backend/common/gather_setup.hpp"
#include "framework/backend/common/value_ranges.hpp"
#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/rows/rows.hpp"
#include "framework/backend/cuda/rows/search.cuh"
#include "framework/backend/cuda/runtime/batch.cuh"
#include "framework/backend/cuda/vector/dequantize.cuh"
#include "framework/backend/cuda/vector/math.cuh"
#include "framework/backend/cuda/vector/offset_calculator.cuh"

namespace ember::detail::cuda {
namespace {

using Kind = GatherReduce::Kind;

constexpr int fan_in_bits = 5;
constexpr std::int64_t fan_in = 1 << fan_in_bits;
constexpr std::int64_t longest_without_tree = 2 * fan_in;
/// The loads that a thread has in flight at once.
constexpr int in_flight = 4;

/// The accumulator of one packet of columns. The order of `add`s affects only rounding.
template <class T>
struct Sum {
  Packet<T> value = {};
  std::int64_t count = 0;

  [[nodiscard]] __device__ static Sum of(const Packet<T>& row, std::int64_t /*slot*/) {
    return {row, 1};
  }

  __device__ void add(const Sum& other) {
#pragma unroll
    for (int i = 0; i < lanes_of<T>; ++i) value[i] += other.value[i];
    count += other.count;
  }
};

template <class T>
struct Max {
  Packet<T> value = {};
  std::int64_t count = 0;
  std::int64_t slot[lanes_of<T>] = {};

  [[nodiscard]] __device__ static Max of(const Packet<T>& row, std::int64_t at) {
    Max one{row, 1};
#pragma unroll
    for (std::int64_t& own : one.slot) own = at;
    return one;
  }

  __device__ void add(const Max& other) {
    if (other.count == 0) return;
#pragma unroll
    for (int i = 0; i < lanes_of<T>; ++i) {
      const T own = value[i];
      const T candidate = other.value[i];
      const bool ties = own == candidate || (is_nan(own) && is_nan(candidate));
      if (count == 0 || (ties ? other.slot[i] < slot[i] : candidate > own || is_nan(candidate))) {
        value[i] = candidate;
        slot[i] = other.slot[i];
      }
    }
    count += other.count;
  }
};

/// A GatherReduce that gives `S`, as a kernel's argument. Its table holds `Stored`: `S`, or 8-bit
/// codes.
template <class S, class Stored, template <class> class AccumulatorOf>
class Reducer {
  using T = Widened<S>;
  static constexpr int lanes = lanes_of<T>;

 public:
  using Accumulator = AccumulatorOf<T>;

  Reducer(const GatherReduce& plan, const Tensor& table, const Tensor& out)
      : table_(table.data<const Stored>()),
        more_rows_(plan.more_rows.data_or_null<const Stored>()),
        scale_offset_(plan.scale_offset.data_or_null<const float>()),
        own_rows_(plan.more_rows.defined() ? table.size(0) : INT64_MAX),
        row_stride_(table.stride(0)),
        width_(out.size(1)),
        packets_(std::max<std::int64_t>(ceil_div(width_, lanes), 1)),  // one at least, to count
        segments_(out.size(0)),
        slots_(plan.slots),
        skip_(plan.skip),
        offsets_(plan.offsets.data_or_null<const std::int64_t>()),
        order_(plan.order.data_or_null<const std::int64_t>()),
        rows_(plan.rows.data_or_null<const std::int64_t>()),
        weights_(plan.weights.data_or_null<const S>()),
        only_where_(plan.only_where.data_or_null<const std::int64_t>()),
        averages_(plan.kind == Kind::mean),
        out_(out.data<S>()),
        out_stride_(out.stride(0)),
        counts_(plan.counts.data_or_null<std::int64_t>()),
        winners_(plan.winners.data_or_null<std::int64_t>()) {}

  /// One launch for each level of the tallest tree, and one for the segments.
  static void run(Queue& queue, std::span<Reducer> reducers) {
    int levels = 0;
    std::int64_t nodes = 0;
    for (const Reducer& reducer : reducers) {
      levels = std::max(levels, reducer.levels());
      nodes += reducer.tree_size();
    }
    const Tensor trees =
        Tensor::empty({nodes, std::int64_t{sizeof(Accumulator)}}, DType::uint8, queue.device());
    for (auto* next = trees.data<Accumulator>(); Reducer & reducer : reducers)
      reducer.tree_ = std::exchange(next, next + reducer.tree_size());
    for (int level = 1; level <= levels + 1; ++level) {
      Batch<Reducer> batch;
      for (Reducer& reducer : reducers) {
        reducer.level_ = level <= levels ? level : 0;
        if (reducer.level_ > reducer.levels()) continue;
        const std::int64_t items = level <= levels ? reducer.nodes_at(level) : reducer.segments_;
        batch.add(items * reducer.packets_.value(), reducer);
      }
      batch.run(queue);
    }
  }

  __device__ void operator()(std::int64_t i) const {
    const auto [item, packet] = packets_.divide(i);
    if (level_ == 0) return write(item, packet, reduce_segment(item, packet));
    const std::int64_t first = item << (fan_in_bits * level_);
    const std::int64_t last = ((item + 1) << (fan_in_bits * level_)) - 1;
    const std::int64_t segment = segment_of(offsets_, segments_, first);
    if (segment < 0 || last >= start(segment + 1) || !is_long(segment)) return;
    tree_[nodes_below(level_) * packets_.value() + i] =
        reduce_range(level_ - 1, item * fan_in, (item + 1) * fan_in, packet);
  }

 private:
  [[nodiscard]] int levels() const {
    int count = 0;
    if (offsets_ != nullptr && slots_ > longest_without_tree) {
      while (nodes_at(count + 1) > 0) ++count;
    }
    return count;
  }
  [[nodiscard]] std::int64_t tree_size() const {
    return nodes_below(levels() + 1) * packets_.value();
  }

  [[nodiscard]] __host__ __device__ std::int64_t nodes_at(int level) const {
    return slots_ >> (fan_in_bits * level);
  }
  [[nodiscard]] __host__ __device__ std::int64_t nodes_below(int level) const {
    std::int64_t nodes = 0;
    for (int lower = 1; lower < level; ++lower) nodes += nodes_at(lower);
    return nodes;
  }

  [[nodiscard]] __device__ std::int64_t start(std::int64_t segment) const {
    return segment == segments_ ? slots_ : offsets_ != nullptr ? offsets_[segment] : segment;
  }
  [[nodiscard]] __device__ bool is_long(std::int64_t segment) const {
    return start(segment + 1) - start(segment) > longest_without_tree;
  }
  [[nodiscard]] __device__ std::int64_t entry_at(std::int64_t slot) const {
    return order_ != nullptr ? order_[slot] : slot;
  }
  [[nodiscard]] __device__ const Stored* address_of(std::int64_t row) const {
    return row < own_rows_ ? table_ + row * row_stride_ : more_rows_ + (row - own_rows_) * width_;
  }

  [[nodiscard]] __device__ Accumulator reduce_segment(std::int64_t segment,
                                                      std::int64_t packet) const {
    const bool has_nodes = is_long(segment);
    Accumulator total;
    std::int64_t begin = start(segment);
    std::int64_t end = start(segment + 1);
    for (int level = 0; begin < end; ++level) {
      // What the level above cannot stand for is at the two ends.
      const std::int64_t first = (begin + fan_in - 1) >> fan_in_bits;
      const std::int64_t last = has_nodes ? end >> fan_in_bits : first;
      const bool climbs = first < last;
#pragma unroll 1
      for (int side = 0; side < (climbs ? 2 : 1); ++side) {
        total.add(reduce_range(level, side == 0 ? begin : last * fan_in,
                               side == 0 && climbs ? first * fan_in : end, packet));
      }
      begin = first;
      end = last;
    }
    return total;
  }

  [[nodiscard]] __device__ Accumulator reduce_range(int level, std::int64_t begin, std::int64_t end,
                                                    std::int64_t packet) const {
    Accumulator total;
    if (level == 0) {
      for (; begin < end; begin += in_flight) add_slots(begin, end, packet * lanes, total);
    } else {
      const Accumulator* const nodes = tree_ + nodes_below(level) * packets_.value() + packet;
#pragma unroll 4
      for (; begin < end; ++begin) total.add(nodes[begin * packets_.value()]);
    }
    return total;
  }

  /// Up to `in_flight` of them. Each loop's loads are independent, so their latencies overlap.
  __device__ void add_slots(std::int64_t begin, std::int64_t end, std::int64_t column,
                            Accumulator& total) const {
    const std::int64_t columns = width_ - column;
    std::int64_t entry[in_flight];
    std::int64_t row[in_flight];
    Packet<Stored, lanes> stored[in_flight] = {};
#pragma unroll
    for (int k = 0; k < in_flight; ++k) entry[k] = entry_at(std::min(begin + k, end - 1));
#pragma unroll
    for (int k = 0; k < in_flight; ++k) row[k] = rows_ != nullptr ? rows_[entry[k]] : entry[k];
#pragma unroll
    for (int k = 0; k < in_flight; ++k) {
      if (begin + k >= end) row[k] = skip_;
      if (row[k] != skip_ && columns > 0)
        stored[k] = load<Stored, lanes>(address_of(row[k]) + column, columns);
    }
#pragma unroll
    for (int k = 0; k < in_flight; ++k) {
      if (row[k] == skip_) continue;
      Packet<T> values = {};
      if constexpr (std::same_as<Stored, S>) {
        values = cast_lanes<T>(stored[k]);
      } else if (columns > 0) {
        values = dequantize_lanes(stored[k], scale_offset_ + 2 * row[k]);
      }
      if (weights_ != nullptr) {
        const T weight = widen(weights_[entry[k]]);
#pragma unroll
        for (int i = 0; i < lanes; ++i) values[i] *= weight;
      }
      if (only_where_ != nullptr) {
#pragma unroll
        for (int i = 0; i < lanes; ++i) {
          if (i < columns && only_where_[row[k] * width_ + column + i] != entry[k]) values[i] = 0;
        }
      }
      total.add(Accumulator::of(values, begin + k));
    }
  }

  __device__ void write(std::int64_t segment, std::int64_t packet, Accumulator total) const {
    const std::int64_t at = segment * width_ + packet * lanes;
    const std::int64_t columns = width_ - packet * lanes;
    if (counts_ != nullptr && packet == 0) counts_[segment] = total.count;
#pragma unroll
    for (int i = 0; i < lanes; ++i) {
      if constexpr (std::same_as<Accumulator, Max<T>>) {
        if (winners_ != nullptr && i < columns)
          winners_[at + i] = total.count > 0 ? entry_at(total.slot[i]) : -1;
      } else if (averages_ && total.count > 1) {
        total.value[i] /= static_cast<T>(total.count);
      }
    }
    store(total.value, out_ + segment * out_stride_ + packet * lanes, columns);
  }

  const Stored* table_;
  const Stored* more_rows_;
  const float* scale_offset_;
  std::int64_t own_rows_;
  std::int64_t row_stride_;
  std::int64_t width_;
  FastDivmod packets_;
  std::int64_t segments_;
  std::int64_t slots_;
  std::int64_t skip_;
  const std::int64_t* offsets_;
  const std::int64_t* order_;
  const std::int64_t* rows_;
  const S* weights_;
  const std::int64_t* only_where_;
  bool averages_;
  S* out_;
  std::int64_t out_stride_;
  std::int64_t* counts_;
  std::int64_t* winners_;
  Accumulator* tree_ = nullptr;  ///< [nodes of every level, packets]
  int level_ = 0;                ///< whose nodes a launch finds; 0 for the segments
};

template <class S, class Stored = S>
void reduce_tasks(Queue& queue, std::span<const GatherTask> tasks) {
  std::vector<Tensor> tables;
  std::vector<Reducer<S, Stored, Sum>> sums;
  std::vector<Reducer<S, Stored, Max>> maxima;
  for (const auto& [plan, table, out] : tasks) {
    if (out.size(0) == 0) continue;
    tables.push_back(with_contiguous_rows(table));
    if (plan.kind == Kind::max) {
      maxima.emplace_back(plan, tables.back(), out);
    } else {
      sums.emplace_back(plan, tables.back(), out);
    }
  }
  if (!sums.empty()) Reducer<S, Stored, Sum>::run(queue, sums);
  if (!maxima.empty()) Reducer<S, Stored, Max>::run(queue, maxima);
}

}  // namespace

void CudaBackend::gather_reduce(const GatherReduce& plan, const Tensor& table, const Tensor& out) {
  if (out.size(0) == 0) return;
  if (is_plain_gather(plan)) {
    copy_rows(queue_, with_contiguous_rows(table), plan.rows, out);
    return learn_from_gather(table, out);
  }
  const GatherTask task{plan, table, out};
  if (plan.scale_offset.defined()) return reduce_tasks<float, std::uint8_t>(queue_, {&task, 1});
  gather_reduce_all({&task, 1});
}

void CudaBackend::gather_reduce_all(std::span<const GatherTask> tasks) {
  if (tasks.empty()) return;
  dispatch_floating("gather_reduce", tasks[0].table.dtype(),
                    [&]<class S>() { reduce_tasks<S>(queue_, tasks); });
}

}  // namespace ember::detail::cuda
