// Optimizer steps: one pass over each parameter, or over the rows that its gradient stores.

#include "framework/backend/cuda/nn/update.hpp"

#include <utility>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/reduce/block_reduce.cuh"
#include "framework/backend/cuda/runtime/batch.cuh"
#include "framework/backend/cuda/vector/elements.cuh"
#include "framework/backend/cuda/vector/math.cuh"
#include "framework/backend/cuda/vector/offset_calculator.cuh"

namespace ember::detail::cuda {
namespace {

#define EMBER_FORMULA __host__ __device__
#include "framework/backend/formulas/update-inl.hpp"
#undef EMBER_FORMULA

using Kind = UpdateRule::Kind;

struct MarkSlots {
  const std::int64_t* rows;
  std::int64_t height;
  std::int64_t* slots;

  __device__ void operator()(std::int64_t i) const {
    if (rows[i] < height) slots[rows[i]] = i;
  }
};

/// For each step that takes every row but has a gradient for only some: each row's place in that
/// gradient, or -1. The other steps get an undefined tensor.
std::vector<Tensor> slots_for(Queue& queue, std::span<const PendingUpdate> updates) {
  const auto height_of = [](const PendingUpdate& update) {
    const UpdateTensors& tensors = update.tensors;
    return tensors.rows.defined() && tensors.every_row ? tensors.parameter.size(0) : 0;
  };
  std::vector<Tensor> slots(updates.size());
  std::int64_t left = 0;
  for (const PendingUpdate& update : updates) left += height_of(update);
  if (left == 0) return slots;

  const Tensor all = filled({left}, -1, DType::int64, queue.device());
  Batch<MarkSlots> batch;
  for (std::size_t i = 0; i < updates.size(); ++i) {
    const std::int64_t height = height_of(updates[i]);
    if (height == 0) continue;
    const Tensor& rows = updates[i].tensors.rows;
    slots[i] = all.narrow(0, left -= height, height);
    batch.add(rows.numel(),
              {rows.data<const std::int64_t>(), height, slots[i].data<std::int64_t>()});
  }
  batch.run(queue);
  return slots;
}

/// The rows that take a step.
template <class S>
struct Table {
  using T = Widened<S>;
  using Values = Packet<T, lanes_of<S>>;

  struct Row {
    std::int64_t start;
    const S* gradient;  ///< null where it is zero
  };

  /// A dense gradient is cut into `dense_rows`.
  Table(const UpdateTensors& tensors, const Tensor& all_slots, std::int64_t dense_rows)
      : parameter(tensors.parameter.data<S>()),
        gradient(tensors.gradient.data<const S>()),
        row_ids(tensors.every_row ? nullptr : tensors.rows.data_or_null<const std::int64_t>()),
        slots(all_slots.data_or_null<const std::int64_t>()),
        height(tensors.rows.defined() ? tensors.parameter.size(0) : dense_rows),
        width(tensors.parameter.numel() / height),
        count(row_ids != nullptr ? tensors.rows.numel() : height) {}

  [[nodiscard]] __device__ bool is_padding(std::int64_t i) const {
    return row_ids != nullptr && row_ids[i] == height;
  }

  [[nodiscard]] __device__ Row row(std::int64_t i) const {
    const std::int64_t slot = slots != nullptr ? slots[i] : i;
    return {(row_ids != nullptr ? row_ids[i] : i) * width,
            slot >= 0 ? gradient + slot * width : nullptr};
  }

  [[nodiscard]] __device__ Values parameter_at(Row at, std::int64_t first) const {
    return load<T, lanes_of<S>>(parameter + at.start + first, width - first);
  }
  [[nodiscard]] __device__ Values gradient_at(Row at, std::int64_t first) const {
    if (at.gradient == nullptr) return {};
    return load<T, lanes_of<S>>(at.gradient + first, width - first);
  }

  S* parameter;
  const S* gradient;
  const std::int64_t* row_ids;  ///< null where every row takes a step
  const std::int64_t* slots;    ///< null where each of those has a gradient
  std::int64_t height;
  std::int64_t width;
  std::int64_t count;
};

/// The rules that treat each element by itself. All threads of a block take the same branch for the
/// rule.
template <class S>
class ElementStepper {
  using T = Widened<S>;
  using Values = typename Table<S>::Values;
  static constexpr int lanes = lanes_of<S>;

 public:
  ElementStepper(const PendingUpdate& update, const Tensor& slots)
      : rule_(*update.rule),
        table_(update.tensors, slots, 1),
        per_row_(ceil_div(table_.width, lanes)),
        chunks_(table_.count * per_row_.value()) {
    for (int k = 0; k < state_count(update.rule->kind); ++k)
      states_[k] = update.tensors.states[k].template data<T>();
  }

  [[nodiscard]] std::int64_t blocks() const { return chunks_.count(); }

  __device__ void operator()(std::int64_t block) const {
    const UpdateRule& rule = *rule_;
    const Kind kind = rule.kind;
    Factors<T> factors(rule);
    const T shrink = factors.shrink;
    const T idle_shrink = rule.lazy_shrink ? 1 : shrink;
    const Table<S> table = table_;
    const FastDivmod per_row = per_row_;
    T* const states[] = {states_[0], states_[1], states_[2]};

    chunks_.for_each_item(block, [&](std::int64_t number) {
      const auto [i, strip] = per_row.divide(number);
      if (table.is_padding(i)) return;
      const auto row = table.row(i);
      const std::int64_t first = strip * lanes;
      const std::int64_t left = table.width - first;

      Values p = table.parameter_at(row, first);
      const Values g = table.gradient_at(row, first);
      Values state[max_update_states] = {};
#pragma unroll
      for (int k = 0; k < max_update_states; ++k) {
        if (states[k] != nullptr) state[k] = load<T, lanes>(states[k] + row.start + first, left);
      }

      factors.shrink = row.gradient != nullptr ? shrink : idle_shrink;
      choose(kind, factors, p, g, state,
             std::make_integer_sequence<int, static_cast<int>(Kind::count)>());

      store(p, table.parameter + row.start + first, left);
#pragma unroll
      for (int k = 0; k < max_update_states; ++k) {
        if (states[k] != nullptr) store(state[k], states[k] + row.start + first, left);
      }
    });
  }

 private:
  template <int... kinds>
  static __device__ void choose(Kind kind, const Factors<T>& factors, Values& p, const Values& g,
                                Values* state, std::integer_sequence<int, kinds...> /*all*/) {
    (step_if<static_cast<Kind>(kinds)>(kind, factors, p, g, state) || ...);
  }

  template <Kind kind>
  static __device__ bool step_if(Kind wanted, const Factors<T>& factors, Values& p, const Values& g,
                                 Values* state) {
    if (kind != wanted) return false;
#pragma unroll
    for (int i = 0; i < lanes; ++i) {
      T own[] = {state[0][i], state[1][i], state[2][i]};
      take_step<kind>(factors, p[i], g[i], own);
#pragma unroll
      for (int k = 0; k < max_update_states; ++k) state[k][i] = own[k];
    }
    return true;
  }

  Fed<UpdateRule> rule_;
  Table<S> table_;
  FastDivmod per_row_;
  Chunks chunks_;
  T* states_[max_update_states] = {};
};

/// `block_x_reduce` for a block of one row, which is cut into groups of `size` threads.
__device__ double sum_in_groups(double value, int size) {
  for (int distance = 1; distance < minimum(size, warp_size); distance *= 2)
    value += shuffle_xor(value, distance);
  if (size <= warp_size) return value;

  __shared__ double of_warps[default_block_size / warp_size];
  const unsigned warps = size / warp_size;
  if (threadIdx.x % warp_size == 0) of_warps[threadIdx.x / warp_size] = value;
  __syncthreads();
  value = of_warps[threadIdx.x / size * warps + threadIdx.x % warps];
  __syncthreads();  // the next call reuses the shared memory
  for (int distance = 1; distance < size / warp_size; distance *= 2)
    value += shuffle_xor(value, distance);
  return value;
}

/// `rowwise_adagrad`. A slice belongs to one thread group, however many rows it is split into.
template <class S>
class SliceStepper {
  using T = Widened<S>;
  static constexpr int lanes = lanes_of<S>;
  static constexpr int packets_per_thread = 4;

 public:
  SliceStepper(const PendingUpdate& update, const Tensor& slots)
      : rule_(*update.rule),
        table_(update.tensors, slots, update.tensors.states[0].numel()),
        rows_per_slice_(table_.height / update.tensors.states[0].numel()),
        sums_(update.tensors.states[0].template data<T>()),
        lines_(table_.row_ids != nullptr ? table_.count : update.tensors.states[0].numel()),
        group_size_(static_cast<int>(next_power_of_two(
            ceil_div(table_.width, lanes * packets_per_thread), default_block_size))) {}

  [[nodiscard]] std::int64_t blocks() const {
    return ceil_div(lines_, default_block_size / group_size_);
  }

  __device__ void operator()(std::int64_t block) const {
    Factors<T> factors(*rule_);
    const Table<S> table = table_;
    const int size = group_size_;
    const int rank = static_cast<int>(threadIdx.x) % size;
    const Rows rows = rows_of(block * (default_block_size / size) + threadIdx.x / size);
    const auto walk = [&](auto body) {
      for (std::int64_t i = rows.first; i < rows.end; ++i) {
        const auto row = table.row(i);
        for (std::int64_t first = std::int64_t{rank} * lanes; first < table.width;
             first += std::int64_t{size} * lanes) {
          body(table.parameter_at(row, first), table.gradient_at(row, first), row.start + first,
               static_cast<int>(minimum<std::int64_t>(table.width - first, lanes)));
        }
      }
    };

    const auto length = static_cast<double>(table.width * rows_per_slice_.value());
    double squares = 0;
    walk([&](const auto& p, const auto& g, std::int64_t /*at*/, int count) {
      squares += sum_lanes<lanes>(count, [&](int i) {
        const T seen = adjusted(factors, p[i], g[i]);
        return seen * seen;
      });
    });
    // The old sum is broadcast by a reduction, so no thread reads it after the first has replaced
    // it.
    const bool leads = rows.first < rows.end && rank == 0;
    auto sum = static_cast<T>(sum_in_groups(leads ? sums_[rows.slice] : 0, size));
    factors.lr = slice_rate(factors, sum, static_cast<T>(sum_in_groups(squares, size) / length));
    if (leads) sums_[rows.slice] = sum;

    walk([&](auto p, const auto& g, std::int64_t at, int count) {
#pragma unroll
      for (int i = 0; i < lanes; ++i) take_step<Kind::rowwise_adagrad>(factors, p[i], g[i], &sum);
      store(p, table.parameter + at, count);
    });
  }

 private:
  struct Rows {
    std::int64_t slice = 0;
    std::int64_t first = 0;
    std::int64_t end = 0;
  };

  /// Without `row_ids` a line is a slice. With them it is a stored row, which takes its whole slice
  /// if it is the first there, and otherwise nothing.
  [[nodiscard]] __device__ Rows rows_of(std::int64_t line) const {
    if (line >= lines_ || table_.is_padding(line)) return {};
    const std::int64_t height = rows_per_slice_.value();
    if (table_.row_ids == nullptr) return {line, line * height, (line + 1) * height};
    const std::int64_t slice = rows_per_slice_.divide(table_.row_ids[line]).quotient;
    if (line > 0 && table_.row_ids[line - 1] >= slice * height) return {};
    std::int64_t end = line + 1;
    while (end < table_.count && table_.row_ids[end] < (slice + 1) * height) ++end;
    return {slice, line, end};
  }

  Fed<UpdateRule> rule_;
  Table<S> table_;
  FastDivmod rows_per_slice_;
  T* sums_;
  std::int64_t lines_;
  int group_size_;
};

template <class S>
void update_those_of(Queue& queue, std::span<const PendingUpdate> updates,
                     std::span<const Tensor> slots) {
  BlockBatch<ElementStepper<S>> by_elements;
  BlockBatch<SliceStepper<S>> by_slices;
  for (std::size_t i = 0; i < updates.size(); ++i) {
    const Tensor& parameter = updates[i].tensors.parameter;
    if (parameter.dtype() != dtype_of<S>) continue;
    if (parameter.numel() == 0) {
      (void)fed_place(updates[i].rule);  // a graph must know that nothing keeps this rule
    } else if (updates[i].rule->kind == Kind::rowwise_adagrad) {
      const SliceStepper<S> stepper(updates[i], slots[i]);
      by_slices.add(stepper.blocks(), stepper);
    } else {
      const ElementStepper<S> stepper(updates[i], slots[i]);
      by_elements.add(stepper.blocks(), stepper);
    }
  }
  by_elements.run(queue);
  by_slices.run(queue);
}

/// Whether a step writes memory that another reads or writes, so that their order matters.
bool share_memory(std::span<const ParameterUpdate> updates) {
  struct Range {
    std::uintptr_t begin;
    std::uintptr_t end;
    bool is_written;
  };
  std::vector<Range> ranges;
  const auto add = [&](const Tensor& tensor, bool is_written) {
    if (!tensor.defined() || tensor.numel() == 0) return;
    const auto begin = reinterpret_cast<std::uintptr_t>(tensor.address());
    ranges.push_back({begin, begin + tensor.numel() * size_of(tensor.dtype()), is_written});
  };
  for (const ParameterUpdate& update : updates) {
    add(update.tensors.parameter, true);
    add(update.tensors.gradient, false);
    for (const Tensor& state : update.tensors.states) add(state, true);
  }
  std::ranges::sort(ranges, {}, &Range::begin);
  std::uintptr_t used_until = 0;
  std::uintptr_t written_until = 0;
  for (const auto& [begin, end, is_written] : ranges) {
    if (begin < (is_written ? used_until : written_until)) return true;
    used_until = std::max(used_until, end);
    if (is_written) written_until = end;
  }
  return false;
}

}  // namespace

void update_together(Queue& queue, std::span<const PendingUpdate> updates) {
  const std::vector<Tensor> slots = slots_for(queue, updates);
  update_those_of<Float16>(queue, updates, slots);
  update_those_of<BFloat16>(queue, updates, slots);
  update_those_of<float>(queue, updates, slots);
  update_those_of<double>(queue, updates, slots);
}

void CudaBackend::update(const UpdateRule& rule, const UpdateTensors& tensors) {
  const PendingUpdate only{&rule, tensors};
  update_together(queue_, {&only, 1});
}

void CudaBackend::update_all(std::span<const ParameterUpdate> updates) {
  if (share_memory(updates)) return Backend::update_all(updates);
  std::vector<PendingUpdate> pending;
  pending.reserve(updates.size());
  for (const ParameterUpdate& update : updates) pending.push_back({&update.rule, update.tensors});
  update_together(queue_, pending);
}

}  // namespace ember::detail::cuda
