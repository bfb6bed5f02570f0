// Kernels that read or write elements at data-dependent indices.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <type_traits>

#include "framework/backend/common/dispatch_bits.hpp"
#include "framework/backend/common/tensor_ops.hpp"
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

/// Calls `body` with the three offsets and the length of each run in [begin, end). Runs lie along
/// `axis`, and the axes inside it are left to `body`.
template <class Body>
void for_each_run(const LoopPlan& plan, int axis, std::int64_t begin, std::int64_t end, Body body) {
  const std::int64_t extent = plan.axes[axis].extent;
  LoopCursor cursor(plan, axis + 1, begin / extent);
  for (std::int64_t first = begin % extent; begin < end; first = 0, cursor.advance()) {
    const std::int64_t count = std::min(extent - first, end - begin);
    const auto start = [&](int operand) {
      return cursor.offset(operand) + first * plan.axes[axis].strides[operand];
    };
    body(start(of_values), start(of_index), start(of_table), count);
    begin += count;
  }
}

/// Whether an axis has these strides.
bool steps_by(const LoopPlan::Offsets& strides, int values, int index, int table) {
  return strides[of_values] == values && strides[of_index] == index && strides[of_table] == table;
}

template <class T>
class Gatherer {
 public:
  Gatherer(const Tensor& table, int dim, const Tensor& index, const Tensor& out)
      : plan_(plan_for(out.shape(), out, index, table, dim)),
        step_(table.stride(dim)),
        out_(out.data<T>()),
        index_(index.data<const std::int64_t>()),
        table_(table.data<const T>()) {}

  void run() const {
    const LoopPlan::Offsets strides = plan_.axes[0].strides;
    const std::int64_t step = step_;
    using Index = const std::int64_t*;
    if (steps_by(strides, 1, 0, 1)) {
      each_run([step](T* out, Index index, const T* table, std::int64_t count) {
        std::copy_n(table + *index * step, count, out);
      });
    } else if (steps_by(strides, 1, 1, 1)) {
      each_run([step](T* out, Index index, const T* table, std::int64_t count) {
#pragma GCC unroll 8
        for (std::int64_t i = 0; i < count; ++i) out[i] = table[i + index[i] * step];
      });
    } else if (!steps_by(strides, 1, 1, 0) || step != 1) {
      each_run([strides, step](T* out, Index index, const T* table, std::int64_t count) {
        for (std::int64_t i = 0; i < count; ++i)
          out[i * strides[of_values]] =
              table[i * strides[of_table] + index[i * strides[of_index]] * step];
      });
    } else if (reverses()) {
      each_run([](T* out, Index index, const T* table, std::int64_t count) {
        const T* const end = table + *index + 1;
        std::reverse_copy(end - count, end, out);
      });
    } else {
      each_run([](T* out, Index index, const T* table, std::int64_t count) {
#pragma GCC unroll 8
        for (std::int64_t i = 0; i < count; ++i) out[i] = table[index[i]];
      });
    }
  }

 private:
  /// Below this length, advancing a cursor costs as much as a run.
  static constexpr std::int64_t short_run = 256;

  /// Whether several runs share contiguous indices that count down, as those of a flip do.
  [[nodiscard]] bool reverses() const {
    for (int axis = 1; axis < plan_.rank; ++axis) {
      if (plan_.axes[axis].strides[of_index] != 0) return false;
    }
    const std::int64_t* const end = index_ + plan_.axes[0].extent;
    const auto breaks = [](std::int64_t a, std::int64_t b) { return b != a - 1; };
    return plan_.rank > 1 && std::adjacent_find(index_, end, breaks) == end;
  }

  template <class Copy>
  void each_run(Copy copy) const {
    const std::int64_t length = plan_.axes[0].extent;
    const int axis = plan_.rank > 1 && length < short_run ? 1 : 0;
    const auto body = [=, next = plan_.axes[1].strides, out = out_, index = index_, table = table_](
                          std::int64_t value, std::int64_t pick, std::int64_t place,
                          std::int64_t count) {
      if (axis == 0) return copy(out + value, index + pick, table + place, count);
      for (std::int64_t i = 0; i < count; ++i) {
        copy(out + value + i * next[of_values], index + pick + i * next[of_index],
             table + place + i * next[of_table], length);
      }
    };
    parallel_for(
        plan_.count(axis), elements_per_task / (axis == 0 ? 1 : length),
        [&](std::int64_t begin, std::int64_t end) { for_each_run(plan_, axis, begin, end, body); });
  }

  LoopPlan plan_;
  std::int64_t step_;
  T* out_;
  const std::int64_t* index_;
  const T* table_;
};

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

struct Multiply {
  template <class Total, class T>
  static void apply(Total& place, T value) {
    if constexpr (std::is_same_v<T, bool>) {
      place = place && value;
    } else if constexpr (std::is_integral_v<T>) {
      place = static_cast<T>(static_cast<std::uint64_t>(place) * static_cast<std::uint64_t>(value));
    } else {
      place *= Widened<T>{value};
    }
  }
};

/// NaN wins.
template <Scatter kind>
struct KeepExtreme {
  template <class T>
  static void apply(T& place, T value) {
    const Widened<T> old{place};
    const Widened<T> next{value};
    place = (kind == Scatter::max ? old < next : next < old) ? value : place;
    if constexpr (!std::is_integral_v<T>) place = std::isnan(next) ? value : place;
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
    if (parts > 1 && one_index && by_columns) {
      parallel_for(places_, ceil_div(places_, parts),
                   [this](std::int64_t low, std::int64_t high) { fill_places(low, high); });
      return;
    }
    const std::int64_t grain =
        std::max<std::int64_t>(elements_per_task / along_.extent, by_columns ? 64 : 1);
    parallel_for(lines_.count(), grain, [&](std::int64_t begin, std::int64_t end) {
      for_each_run(
          lines_, 0, begin, end,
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
      if (steps_by(along.strides, 1, 1, 1)) {
#pragma GCC unroll 4
        for (std::int64_t i = 0; i < along.extent; ++i) Combine::apply(to[where[i]], from[i]);
        continue;
      }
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
    if (steps_by(strides, 1, 0, 1)) {
      Total* const row = table + *index * stride;
      for (std::int64_t i = 0; i < count; ++i) Combine::apply(row[i], values[i]);
    } else if (steps_by(strides, 1, 1, 1)) {
      const std::int64_t width = count;
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < width; ++i)
        Combine::apply(table[i + index[i] * stride], values[i]);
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
        step(values_ + i * along.strides[of_values], index_ + i * along.strides[of_index], table_,
             along.strides[of_table], across);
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

/// Whether it can tell, for less than widening the table costs, that no sum is longer than that.
/// Places share counters, so that those stay in cache.
bool are_short_sums(const Tensor& index, int dim, const Tensor& table) {
  if (index.size(dim) <= longest_float32_sum) return true;
  const std::int64_t count = index.numel();
  if (count > 4 * table.size(dim)) return false;
  const Tensor places = contiguous(index);
  SmallBlockVector<std::uint8_t> counters(std::bit_ceil(static_cast<std::size_t>(count) / 16));
  const std::span<std::uint8_t> terms = counters;
  return std::ranges::all_of(
      std::span(places.data<const std::int64_t>(), static_cast<std::size_t>(count)),
      [terms](std::int64_t place) {
        return ++terms[static_cast<std::size_t>(place) & (terms.size() - 1)] <= longest_float32_sum;
      });
}

/// Scatters into a float64 copy of the table, a block of lines at a time, so that the copy stays in
/// cache.
template <class Combine, class T>
void scatter_in_float64(Backend& backend, const Tensor& values, int dim, const Tensor& index,
                        Tensor table) {
  int across = dim;
  for (int other = 0; other < index.dim(); ++other) {
    if (other == dim) continue;
    table = table.narrow(other, 0, index.size(other));
    if (index.size(other) > 1 && (across == dim || table.stride(other) > table.stride(across)))
      across = other;
  }
  const auto update = [&](const Tensor& terms, const Tensor& places, const Tensor& block) {
    const Tensor totals = block.empty_like(DType::float64);
    backend.copy(block, totals);
    Scatterer<Combine, double, T>(terms, dim, places, totals).run();
    backend.copy(totals, block);
  };
  const std::int64_t extent = index.size(across);
  const std::int64_t slice = std::max(table.numel(), index.numel()) / extent;
  const std::int64_t grain = std::max<std::int64_t>(
      elements_per_task / slice, table.stride(across) < table.stride(dim) ? 64 : 1);
  if (across == dim || grain >= extent) return update(values, index, table);
  parallel_for(extent, grain, [&](std::int64_t begin, std::int64_t end) {
    const auto part = [&](const Tensor& whole) { return whole.narrow(across, begin, end - begin); };
    update(part(values), part(index), part(table));
  });
}

template <class Combine>
void accumulate_at(Backend& backend, const Tensor& values, int dim, const Tensor& index,
                   const Tensor& table) {
  dispatch(table.dtype(), [&]<class T>() {
    if constexpr (std::is_same_v<T, Widened<T>>) {
      if (!std::is_same_v<T, float> || !std::is_same_v<Combine, Add> ||
          are_short_sums(index, dim, table))
        return Scatterer<Combine, T, T>(values, dim, index, table).run();
    }
    if constexpr (std::is_same_v<Widened<T>, float>)
      scatter_in_float64<Combine, T>(backend, values, dim, index, table);
  });
}

}  // namespace

void CpuBackend::gather(const Tensor& table, int dim, const Tensor& index, const Tensor& out) {
  if (out.numel() == 0) return;
  dispatch_bits(out.dtype(), [&]<class T>() { Gatherer<T>(table, dim, index, out).run(); });
}

void CpuBackend::scatter(Scatter kind, const Tensor& values, int dim, const Tensor& index,
                         const Tensor& table) {
  if (index.numel() == 0) return;
  if (kind == Scatter::add) return accumulate_at<Add>(*this, values, dim, index, table);
  if (kind == Scatter::multiply) return accumulate_at<Multiply>(*this, values, dim, index, table);
  if (kind == Scatter::assign) {
    return dispatch_bits(table.dtype(), [&]<class T>() {
      Scatterer<Assign, T, T>(values, dim, index, table).run();
    });
  }
  dispatch(table.dtype(), [&]<class T>() {
    if (kind == Scatter::max)
      return Scatterer<KeepExtreme<Scatter::max>, T, T>(values, dim, index, table).run();
    Scatterer<KeepExtreme<Scatter::min>, T, T>(values, dim, index, table).run();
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
