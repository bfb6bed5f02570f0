// Optimizer steps: one pass over a parameter, or over the rows that its gradient stores.

#include <utility>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/reduce/block_reduce.cuh"
#include "framework/backend/cuda/vector/elements.cuh"
#include "framework/backend/cuda/vector/math.cuh"
#include "framework/backend/cuda/vector/offset_calculator.cuh"

namespace ember::detail::cuda {
namespace {

#define EMBER_FORMULA __host__ __device__
#include "framework/backend/formulas/update-inl.hpp"
#undef EMBER_FORMULA

using Kind = UpdateRule::Kind;

/// For each row of the parameter, its row of the gradient or -1.
Tensor slots_for(Queue& queue, const UpdateTensors& tensors) {
  const Tensor slots = filled({tensors.parameter.size(0)}, -1, DType::int64, queue.device());
  auto* const slot = slots.data<std::int64_t>();
  const auto* const rows = tensors.rows.data<std::int64_t>();
  const std::int64_t height = slots.numel();
  for_each(queue, tensors.rows.numel(), [=] __device__(std::int64_t i) {
    if (rows[i] < height) slot[rows[i]] = i;
  });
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
        gradient(tensors.gradient.data<S>()),
        row_ids(tensors.every_row ? nullptr : tensors.rows.data_or_null<std::int64_t>()),
        slots(all_slots.data_or_null<std::int64_t>()),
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

/// The rules that treat each element by itself. All threads take the same branch for the rule.
template <class S>
class ElementStepper {
  using T = Widened<S>;
  using Values = typename Table<S>::Values;
  static constexpr int lanes = lanes_of<S>;

 public:
  ElementStepper(const UpdateRule& rule, const UpdateTensors& tensors, const Tensor& slots)
      : table_(tensors, slots, 1),
        per_row_(ceil_div(table_.width, lanes)),
        factors_(rule),
        idle_shrink_(rule.lazy_shrink ? 1 : factors_.shrink),
        kind_(rule.kind) {
    for (int k = 0; k < state_count(kind_); ++k) states_[k] = tensors.states[k].template data<T>();
  }

  void run(Queue& queue) const { for_each(queue, table_.count * per_row_.value(), *this); }

  __device__ void operator()(std::int64_t number) const {
    const auto [i, strip] = per_row_.divide(number);
    if (table_.is_padding(i)) return;
    const auto row = table_.row(i);
    const std::int64_t first = strip * lanes;
    const std::int64_t left = table_.width - first;

    Values p = table_.parameter_at(row, first);
    const Values g = table_.gradient_at(row, first);
    Values state[max_update_states] = {};
#pragma unroll
    for (int k = 0; k < max_update_states; ++k) {
      if (states_[k] != nullptr) state[k] = load<T, lanes>(states_[k] + row.start + first, left);
    }

    Factors<T> factors = factors_;
    if (row.gradient == nullptr) factors.shrink = idle_shrink_;
    choose(factors, p, g, state, std::make_integer_sequence<int, static_cast<int>(Kind::count)>());

    store(p, table_.parameter + row.start + first, left);
#pragma unroll
    for (int k = 0; k < max_update_states; ++k) {
      if (states_[k] != nullptr) store(state[k], states_[k] + row.start + first, left);
    }
  }

 private:
  template <int... kinds>
  __device__ void choose(const Factors<T>& factors, Values& p, const Values& g, Values* state,
                         std::integer_sequence<int, kinds...> /*all*/) const {
    (step_if<static_cast<Kind>(kinds)>(factors, p, g, state) || ...);
  }

  template <Kind kind>
  __device__ bool step_if(const Factors<T>& factors, Values& p, const Values& g,
                          Values* state) const {
    if (kind != kind_) return false;
#pragma unroll
    for (int i = 0; i < lanes; ++i) {
      T own[] = {state[0][i], state[1][i], state[2][i]};
      take_step<kind>(factors, p[i], g[i], own);
#pragma unroll
      for (int k = 0; k < max_update_states; ++k) state[k][i] = own[k];
    }
    return true;
  }

  Table<S> table_;
  FastDivmod per_row_;
  T* states_[max_update_states] = {};
  Factors<T> factors_;
  T idle_shrink_;
  Kind kind_;
};

/// `rowwise_adagrad`. A slice belongs to one thread group, however many rows it is split into.
template <class S>
struct Slices {
  struct Rows {
    std::int64_t slice;
    std::int64_t first;
    std::int64_t end;
  };

  /// Without `row_ids` a line is a slice. With them it is a stored row, which takes its whole slice
  /// if it is the first there, and otherwise nothing.
  [[nodiscard]] __device__ Rows rows_of(std::int64_t line) const {
    const std::int64_t height = rows_per_slice.value();
    if (table.row_ids == nullptr) return {line, line * height, (line + 1) * height};
    if (table.is_padding(line)) return {0, line, line};
    const std::int64_t slice = rows_per_slice.divide(table.row_ids[line]).quotient;
    if (line > 0 && table.row_ids[line - 1] >= slice * height) return {slice, line, line};
    std::int64_t end = line + 1;
    while (end < table.count && table.row_ids[end] < (slice + 1) * height) ++end;
    return {slice, line, end};
  }

  Table<S> table;
  FastDivmod rows_per_slice;
  Widened<S>* sums;
  Factors<Widened<S>> factors;
};

template <class S>
__global__ void step_slices_kernel(Slices<S> slices, BlockReduce block) {
  using T = Widened<S>;
  constexpr int lanes = lanes_of<S>;
  const Table<S>& table = slices.table;
  block.for_each_line([&](std::int64_t line, bool in_bounds) {
    const auto rows = slices.rows_of(line);
    const bool steps = in_bounds && rows.first < rows.end;
    const auto walk = [&](auto body) {
      for (std::int64_t i = rows.first; steps && i < rows.end; ++i) {
        const auto row = table.row(i);
        block.for_each_packet<lanes>(table.width, [&](std::int64_t first, int count) {
          body(table.parameter_at(row, first), table.gradient_at(row, first), row.start + first,
               count);
        });
      }
    };

    // The old sum is broadcast by a reduction, so no thread reads it after the first has replaced
    // it.
    const auto length = static_cast<double>(table.width * slices.rows_per_slice.value());
    double squares = 0;
    walk([&](const auto& p, const auto& g, std::int64_t /*at*/, int count) {
      squares += sum_lanes<lanes>(count, [&](int i) {
        const T seen = adjusted(slices.factors, p[i], g[i]);
        return seen * seen;
      });
    });
    const bool leads = steps && block.rank() == 0;
    T sum = block.reduce(leads ? slices.sums[rows.slice] : T{0}, Plus());
    Factors<T> factors = slices.factors;
    factors.lr = slice_rate(factors, sum, static_cast<T>(block.reduce(squares, Plus()) / length));
    if (leads) slices.sums[rows.slice] = sum;

    walk([&](auto p, const auto& g, std::int64_t at, int count) {
#pragma unroll
      for (int i = 0; i < lanes; ++i) take_step<Kind::rowwise_adagrad>(factors, p[i], g[i], &sum);
      store(p, table.parameter + at, count);
    });
  });
}

template <class S>
void step_slices(Queue& queue, const UpdateRule& rule, const UpdateTensors& tensors,
                 const Tensor& slots) {
  const Tensor& sums = tensors.states[0];
  const Table<S> table(tensors, slots, sums.numel());
  const Slices<S> slices{table, FastDivmod(table.height / sums.numel()), sums.data<Widened<S>>(),
                         Factors<Widened<S>>(rule)};
  const BlockReduce block(table.row_ids != nullptr ? table.count : sums.numel(),
                          ceil_div(table.width, lanes_of<S>), false);
  launch(queue, step_slices_kernel<S>, block.grid(), slices, block);
}

}  // namespace

void CudaBackend::update(const UpdateRule& rule, const UpdateTensors& tensors) {
  if (tensors.parameter.numel() == 0) return;
  const Tensor slots =
      tensors.rows.defined() && tensors.every_row ? slots_for(queue_, tensors) : Tensor();
  dispatch_floating("update", tensors.parameter.dtype(), [&]<class S>() {
    if (rule.kind == Kind::rowwise_adagrad) return step_slices<S>(queue_, rule, tensors, slots);
    ElementStepper<S>(rule, tensors, slots).run(queue_);
  });
}

}  // namespace ember::detail::cuda
