// Kernels that read or write elements at data-dependent indices.

#include <algorithm>
#include <array>
#include <numeric>
#include <type_traits>

#include "framework/backend/common/dispatch_bits.hpp"
#include "framework/backend/cpu/cpu.hpp"
#include "framework/core/memory/small_blocks.hpp"
#include "framework/core/parallel.hpp"
#include "framework/core/tensor/loop_plan.hpp"

namespace ember::detail::cpu {
namespace {

constexpr std::int64_t elements_per_task = 32768;

/// The operands of a plan: the elements that are visited in order, their indices, and the table.
enum : std::uint8_t { of_values, of_index, of_table };

/// A walk over `shape` that leaves movement along `dim` of the table to the index.
LoopPlan plan_for(const Shape& shape, const Tensor& values, const Tensor& index,
                  const Tensor& table, int dim) {
  Layout across = table.layout();
  across.strides[dim] = 0;
  return {shape, std::array<const Layout*, 3>{&values.layout(), &index.layout(), &across}};
}

/// Calls `body` with the three offsets and the length of each run in [begin, end).
template <class Body>
void for_each_run(const LoopPlan& plan, std::int64_t begin, std::int64_t end, Body body) {
  const std::int64_t extent = plan.axes[0].extent;
  LoopCursor cursor(plan, 1, begin / extent);
  for (std::int64_t first = begin % extent; begin < end; first = 0, cursor.advance()) {
    const std::int64_t count = std::min(extent - first, end - begin);
    const auto start = [&](int operand) {
      return cursor.offset(operand) + first * plan.axes[0].strides[operand];
    };
    body(start(of_values), start(of_index), start(of_table), count);
    begin += count;
  }
}

template <class T>
void gather_run(T* out, const std::int64_t* index, const T* table, std::int64_t count,
                LoopPlan::Offsets strides, std::int64_t step) {
  if (strides[of_values] == 1 && strides[of_index] == 0 && strides[of_table] == 1) {
    std::copy_n(table + *index * step, count, out);
  } else if (strides[of_values] == 1 && strides[of_index] == 1 && strides[of_table] == 0 &&
             step == 1) {
#pragma GCC unroll 8
    for (std::int64_t i = 0; i < count; ++i) out[i] = table[index[i]];
  } else {
    for (std::int64_t i = 0; i < count; ++i)
      out[i * strides[of_values]] =
          table[i * strides[of_table] + index[i * strides[of_index]] * step];
  }
}

struct Assign {
  template <class T>
  static void apply(T& place, T value) {
    place = value;
  }
};

struct Add {
  template <class Total, class T>
  static void apply(Total& place, T value) {
    if constexpr (std::is_same_v<T, bool>) {
      place = place || value;
    } else if constexpr (std::is_integral_v<T>) {
      place = static_cast<T>(static_cast<std::uint64_t>(place) + static_cast<std::uint64_t>(value));
    } else {
      place += Widened<T>{value};
    }
  }
};

/// A line is the values that differ only in their position along `dim`. No two lines meet in the
/// table, and each place takes its values in order from one thread.
template <class Combine, class Total, class T>
class Scatterer {
 public:
  Scatterer(const Tensor& values, int dim, const Tensor& index, const Tensor& table)
      : lines_(plan_for(DimSet::only(dim).reduce(index.shape(), true), values, index, table, dim)),
        along_{index.size(dim), {values.stride(dim), index.stride(dim), table.stride(dim)}},
        places_(table.size(dim)),
        values_(values.data<const T>()),
        index_(index.data<const std::int64_t>()),
        table_(table.data<Total>()) {}

  void run() const {
    const LoopPlan::Axis& inner = lines_.axes[0];
    const bool by_columns = inner.extent > 1 && inner.strides[of_table] < along_.strides[of_table];
    // A sum in order has one right answer, so the split may follow the number of threads.
    const std::int64_t parts = std::min<std::int64_t>(
        lines_.count() * along_.extent / elements_per_task, get_num_threads());
    const bool one_index = lines_.rank == 1 && inner.strides[of_index] == 0;
    if (parts > 1 && one_index && (by_columns || inner.extent == 1)) {
      parallel_for(places_, ceil_div(places_, parts),
                   [this](std::int64_t low, std::int64_t high) { fill_places(low, high); });
      return;
    }
    const std::int64_t grain =
        std::max<std::int64_t>(elements_per_task / along_.extent, by_columns ? 64 : 1);
    parallel_for(lines_.count(), grain, [&](std::int64_t begin, std::int64_t end) {
      for_each_run(
          lines_, begin, end,
          [&](std::int64_t value, std::int64_t index, std::int64_t place, std::int64_t count) {
            if (by_columns) {
              sweep(values_ + value, index_ + index, table_ + place, along_,
                    {count, inner.strides});
            } else {
              walk(values_ + value, index_ + index, table_ + place, along_, {count, inner.strides});
            }
          });
    });
  }

 private:
  using Axis = LoopPlan::Axis;

  /// One line after the other.
  static void walk(const T* values, const std::int64_t* index, Total* table, Axis along,
                   Axis across) {
    for (std::int64_t line = 0; line < across.extent; ++line) {
      const T* const from = values + line * across.strides[of_values];
      const std::int64_t* const where = index + line * across.strides[of_index];
      Total* const to = table + line * across.strides[of_table];
      for (std::int64_t i = 0; i < along.extent; ++i) {
        Combine::apply(to[where[i * along.strides[of_index]] * along.strides[of_table]],
                       from[i * along.strides[of_values]]);
      }
    }
  }

  /// All lines a step at a time.
  static void sweep(const T* values, const std::int64_t* index, Total* table, Axis along,
                    Axis across) {
    for (std::int64_t i = 0; i < along.extent; ++i) {
      step(values + i * along.strides[of_values], index + i * along.strides[of_index], table,
           along.strides[of_table], across);
    }
  }

  static void step(const T* values, const std::int64_t* index, Total* table, std::int64_t stride,
                   const Axis& across) {
    const auto& [count, strides] = across;
    if (strides[of_values] == 1 && strides[of_index] == 0 && strides[of_table] == 1) {
      Total* const row = table + *index * stride;
      for (std::int64_t i = 0; i < count; ++i) Combine::apply(row[i], values[i]);
    } else {
      for (std::int64_t i = 0; i < count; ++i) {
        Combine::apply(table[i * strides[of_table] + index[i * strides[of_index]] * stride],
                       values[i * strides[of_values]]);
      }
    }
  }

  /// Where all lines share their indices: the steps that lead to [low, high), filtered without
  /// branches.
  void fill_places(std::int64_t low, std::int64_t high) const {
    const Axis along = along_;
    const Axis across = lines_.axes[0];
    std::array<std::int64_t, 512> chosen{};
    for (std::int64_t begin = 0; begin < along.extent; begin += std::ssize(chosen)) {
      const std::int64_t end = std::min(begin + std::ssize(chosen), along.extent);
      std::size_t count = 0;
      for (std::int64_t i = begin; i < end; ++i) {
        const auto distance = static_cast<std::uint64_t>(index_[i * along.strides[of_index]] - low);
        chosen[count] = i;
        count += distance < static_cast<std::uint64_t>(high - low) ? 1 : 0;
      }
      for (const std::int64_t i : std::span(chosen).first(count)) {
        const T* const values = values_ + i * along.strides[of_values];
        const std::int64_t* const index = index_ + i * along.strides[of_index];
        if (across.extent == 1) {
          Combine::apply(table_[*index * along.strides[of_table]], *values);
        } else {
          step(values, index, table_, along.strides[of_table], across);
        }
      }
    }
  }

  LoopPlan lines_;
  Axis along_;
  std::int64_t places_;
  const T* values_;
  const std::int64_t* index_;
  Total* table_;
};

/// Up to this many terms, a float32 sum in order is within 1e-5 of the sum of magnitudes.
constexpr std::int64_t longest_float32_sum = 128;

}  // namespace

void CpuBackend::gather(const Tensor& table, int dim, const Tensor& index, const Tensor& out) {
  if (out.numel() == 0) return;
  const LoopPlan plan = plan_for(out.shape(), out, index, table, dim);
  dispatch_bits(out.dtype(), [&]<class T>() {
    const auto run = [to = out.data<T>(), where = index.data<const std::int64_t>(),
                      from = table.data<const T>(), strides = plan.axes[0].strides,
                      step = table.stride(dim)](std::int64_t value, std::int64_t pick,
                                                std::int64_t place, std::int64_t count) {
      gather_run(to + value, where + pick, from + place, count, strides, step);
    };
    parallel_for(out.numel(), elements_per_task, [&](std::int64_t begin, std::int64_t end) {
      for_each_run(plan, begin, end, run);
    });
  });
}

void CpuBackend::scatter(Scatter kind, const Tensor& values, int dim, const Tensor& index,
                         const Tensor& table) {
  if (index.numel() == 0) return;
  if (kind == Scatter::assign) {
    dispatch_bits(table.dtype(),
                  [&]<class T>() { Scatterer<Assign, T, T>(values, dim, index, table).run(); });
    return;
  }
  dispatch(table.dtype(), [&]<class T>() {
    if constexpr (std::is_same_v<T, Widened<T>>) {
      if (!std::is_same_v<T, float> || index.size(dim) <= longest_float32_sum)
        return Scatterer<Add, T, T>(values, dim, index, table).run();
    }
    if constexpr (std::is_same_v<Widened<T>, float>) {
      const Tensor totals = table.empty_like(DType::float64);
      copy(table, totals);
      Scatterer<Add, double, T>(values, dim, index, totals).run();
      copy(totals, table);
    }
  });
}

Tensor CpuBackend::find_true(const Tensor& mask) {
  constexpr std::int64_t grain = 2 * elements_per_task;
  const auto* const flags = mask.data<const std::uint8_t>();
  SmallBlockVector<std::int64_t> before(static_cast<std::size_t>(ceil_div(mask.numel(), grain)) +
                                        1);
  parallel_for(mask.numel(), grain, [&](std::int64_t begin, std::int64_t end) {
    before[begin / grain + 1] = std::accumulate(flags + begin, flags + end, 0);
  });
  std::partial_sum(before.begin(), before.end(), before.begin());

  Tensor positions = Tensor::empty({before.back()}, DType::int64);
  parallel_for(mask.numel(), grain, [&](std::int64_t begin, std::int64_t) {
    std::int64_t* next = positions.data<std::int64_t>() + before[begin / grain];
    const std::int64_t* const last = positions.data<std::int64_t>() + before[begin / grain + 1];
    for (std::int64_t i = begin; next < last; next += flags[i++]) *next = i;
  });
  return positions;
}

}  // namespace ember::detail::cpu
