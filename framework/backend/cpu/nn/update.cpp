// Optimizer steps: one pass over a parameter, or over the rows that its gradient stores.

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "framework/backend/common/deferred.hpp"
#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/cpu/rows/prefetch.hpp"
#include "framework/backend/cpu/rows/tables.hpp"
#include "framework/core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/nn/update.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/vector/pack-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

#define EMBER_FORMULA HWY_INLINE
#include "framework/backend/formulas/update-inl.hpp"
#undef EMBER_FORMULA

constexpr std::int64_t elements_per_task = 16384;
/// How many rows ahead a step prefetches. More would leave L1 again before their turn.
constexpr std::int64_t rows_ahead = 12;
constexpr std::int64_t rows_per_prefetch = 8;

/// A contiguous run of the parameter and its gradient, which is null where it is zero.
template <class S>
struct Run {
  std::int64_t start;
  std::int64_t count;
  const S* gradient;
};

/// A parameter as rows, of which the gradient stores some. A dense gradient makes it one row.
template <class S>
struct Table {
  explicit Table(const UpdateTensors& tensors)
      : parameter(tensors.parameter.data<S>()),
        gradient(tensors.gradient.data_or_null<const S>()),
        row_ids(tensors.rows.data_or_null<const std::int64_t>()),
        is_dense(!tensors.rows.defined()),
        stored(std::lower_bound(row_ids, row_ids + tensors.rows.numel(),
                                row_ids == nullptr ? 0 : tensors.parameter.size(0)) -
               row_ids),
        height(is_dense ? 1 : tensors.parameter.size(0)),
        width(is_dense ? tensors.parameter.numel() : tensors.parameter.size(1)) {}

  [[nodiscard]] HWY_INLINE std::int64_t start_of(std::int64_t i) const {
    return row_ids[i] * width;
  }
  [[nodiscard]] HWY_INLINE Run<S> stored_row(std::int64_t i) const {
    return {start_of(i), width, gradient + i * width};
  }

  /// Prefetches the stored rows that lie `rows_ahead` of a range, in an array with rows of this
  /// length. The loop is tight, so that their misses in the TLB overlap.
  template <class T>
  HWY_INLINE void prefetch(const T* array, std::int64_t length, std::int64_t begin,
                           std::int64_t end) const {
    const std::int64_t last = std::min(end + rows_ahead, stored);
    for (std::int64_t i = begin + rows_ahead; i < last; ++i)
      prefetch_row_to_l1<true>(array + row_ids[i] * length, length);
  }

  /// Calls `visit` with runs that cover the rows from `row` up to `end`.
  template <class Visit>
  HWY_INLINE void walk(std::int64_t row, std::int64_t end, Visit visit) const {
    for (std::int64_t i = std::lower_bound(row_ids, row_ids + stored, row) - row_ids; row < end;
         ++i) {
      const std::int64_t next = i < stored ? std::min(row_ids[i], end) : end;
      visit(Run<S>{row * width, (next - row) * width, nullptr});
      if (next < end) visit(stored_row(i));
      row = next + 1;
    }
  }

  S* parameter;
  const S* gradient;
  const std::int64_t* row_ids;
  bool is_dense;
  std::int64_t stored;
  std::int64_t height;
  std::int64_t width;
};

std::int64_t rows_per_task(std::int64_t width) {
  return ceil_div(elements_per_task, std::max<std::int64_t>(width, 16));
}

template <class S>
HWY_INLINE Pack<Widened<S>> gradient_at(Run<S> run, std::int64_t i) {
  return run.gradient != nullptr ? load(run.gradient + i, run.count - i) : Pack<Widened<S>>();
}

/// `states` holds as many arrays as the rule has state for each element.
template <UpdateRule::Kind kind, class S, class T = Widened<S>>
HWY_INLINE void step_run(Factors<Pack<T>> factors, S* parameter, T* const* states, Run<S> run) {
  constexpr int count = kind == UpdateRule::Kind::rowwise_adagrad ? 0 : state_count(kind);
  parameter += run.start;
  T* state[max_update_states] = {};
  for (int k = 0; k < count; ++k) state[k] = states[k] + run.start;

  for (std::int64_t i = 0; i < run.count; i += Pack<T>::lanes) {
    const std::int64_t left = run.count - i;
    Pack<T> p = load(parameter + i, left);
    Pack<T> s[max_update_states];
    for (int k = 0; k < count; ++k) s[k] = load(state[k] + i, left);
    take_step<kind>(factors, p, gradient_at(run, i), s);
    store(p, parameter + i, left);
    for (int k = 0; k < count; ++k) store(s[k], state[k] + i, left);
  }
}

/// The rule for rows that the gradient does not store.
UpdateRule for_unstored_rows(UpdateRule rule) {
  if (rule.lazy_shrink) rule.shrink = 1;
  return rule;
}

/// The rules that treat each element by itself.
template <class S>
class ElementStepper {
  using T = Widened<S>;

 public:
  ElementStepper(const UpdateRule& rule, const UpdateTensors& tensors)
      : factors_(rule),
        rule_(rule),
        kernel_(kernel_for(
            rule.kind,
            std::make_index_sequence<static_cast<std::size_t>(UpdateRule::Kind::count)>())),
        table_(tensors) {
    for (int k = 0; k < max_update_states; ++k)
      states_[k] = tensors.states[k].template data_or_null<T>();
  }

  void run(bool every_row) const {
    if (table_.is_dense) {
      parallel_for(table_.width, elements_per_task,
                   [this](std::int64_t begin, std::int64_t end) { step_elements(begin, end); });
    } else if (every_row) {
      parallel_for(table_.height, rows_per_task(table_.width),
                   [this](std::int64_t begin, std::int64_t end) { step_all_rows(begin, end); });
    } else {
      parallel_for(table_.stored, rows_per_task(table_.width),
                   [this](std::int64_t begin, std::int64_t end) {
                     step_stored_rows(begin, end, table_.stored_row(begin).gradient);
                   });
    }
  }

  /// `gradient` starts with that of stored row `begin`.
  HWY_NOINLINE void step_stored_rows(std::int64_t begin, std::int64_t end,
                                     const S* gradient) const {
    for (; begin < end; begin += rows_per_prefetch) {
      const std::int64_t next = std::min(begin + rows_per_prefetch, end);
      table_.prefetch(table_.parameter, table_.width, begin, next);
      for (const T* state : states_) {
        if (state != nullptr) table_.prefetch(state, table_.width, begin, next);
      }
      kernel_(*this, factors_, {0, table_.width, gradient},
              {table_.row_ids + begin, table_.row_ids + next});
      gradient += (next - begin) * table_.width;
    }
  }

 private:
  /// Steps a run of this length at each of `rows` lengths past its start. Their gradients adjoin.
  using Kernel = void (*)(const ElementStepper&, const Factors<Pack<T>>&, const Run<S>&,
                          std::span<const std::int64_t> rows);
  static constexpr std::array<std::int64_t, 1> once{0};

  template <UpdateRule::Kind kind>
  static void kernel(const ElementStepper& self, const Factors<Pack<T>>& factors, const Run<S>& run,
                     std::span<const std::int64_t> rows) {
    const Factors<Pack<T>> local = factors;  // which the stores cannot alias
    const auto [start, count, gradient] = run;
    for (std::int64_t i = 0; i < std::ssize(rows); ++i) {
      step_run<kind>(local, self.table_.parameter, self.states_,
                     Run<S>{start + rows[i] * count, count, gradient + i * count});
    }
  }

  template <std::size_t... kinds>
  static Kernel kernel_for(UpdateRule::Kind kind, std::index_sequence<kinds...> /*all*/) {
    constexpr Kernel kernels[] = {&kernel<static_cast<UpdateRule::Kind>(kinds)>...};
    return kernels[static_cast<std::size_t>(kind)];
  }

  HWY_NOINLINE void step_elements(std::int64_t begin, std::int64_t end) const {
    kernel_(*this, factors_, {begin, end - begin, table_.gradient + begin}, once);
  }

  HWY_NOINLINE void step_all_rows(std::int64_t begin, std::int64_t end) const {
    const Factors<Pack<T>> idle_factors(for_unstored_rows(rule_));
    table_.walk(begin, end, [&](Run<S> run) {
      kernel_(*this, run.gradient != nullptr ? factors_ : idle_factors, run, once);
    });
  }

  Factors<Pack<T>> factors_;
  const UpdateRule& rule_;
  Kernel kernel_;
  Table<S> table_;
  T* states_[max_update_states];
};

/// `rowwise_adagrad`: sums a slice's squares, and steps it while it is still in the cache. A slice
/// belongs to one task, however many of the gradient's rows it is split into.
template <class S>
class SliceStepper {
  using T = Widened<S>;

 public:
  SliceStepper(const UpdateRule& rule, const UpdateTensors& tensors)
      : factors_(rule),
        table_(tensors),
        sums_(tensors.states[0].data<T>()),
        slices_(tensors.states[0].numel()),
        length_(tensors.parameter.numel() / slices_),
        rows_per_slice_(table_.height / slices_) {}

  void run(bool every_row) const {
    if (table_.is_dense || every_row) {
      parallel_for(slices_, rows_per_task(length_),
                   [this](std::int64_t begin, std::int64_t end) { step_all_slices(begin, end); });
    } else {
      parallel_for(
          table_.stored, rows_per_task(table_.width),
          [this](std::int64_t begin, std::int64_t end) { step_stored_slices(begin, end); });
    }
  }

  /// Where a slice is one row. `gradient` starts with that of stored row `begin`.
  HWY_NOINLINE void step_stored_rows(std::int64_t begin, std::int64_t end,
                                     const S* gradient) const {
    table_.prefetch(table_.parameter, length_, begin, end);
    table_.prefetch(sums_, 1, begin, end);
    for (std::int64_t i = begin; i < end; ++i) {
      const Run<S> row{table_.start_of(i), length_, gradient + (i - begin) * length_};
      step_slice(table_.row_ids[i], [&](auto visit) { visit(row); });
    }
  }

 private:
  /// Partial sums are kept short and added in double, so that a long slice loses no accuracy.
  [[nodiscard]] HWY_INLINE double squares(const Factors<Pack<T>>& factors, Run<S> run) const {
    constexpr std::int64_t partial_length = 64 * Pack<T>::lanes;
    const S* parameter = table_.parameter + run.start;
    double total = 0;
    for (std::int64_t i = 0; i < run.count;) {
      Pack<T> sum;
      for (const std::int64_t end = std::min(i + partial_length, run.count); i < end;
           i += Pack<T>::lanes) {
        const Pack<T> g =
            adjusted(factors, load(parameter + i, run.count - i), gradient_at(run, i));
        sum = sum + g * g;
      }
      total += hn::GetLane(hn::SumOfLanes(typename Pack<T>::Tag(), sum.raw));
    }
    return total;
  }

  /// `for_each_run(visit)` calls `visit` with each part of the slice that takes the step.
  template <class ForEachRun>
  HWY_INLINE void step_slice(std::int64_t slice, ForEachRun for_each_run) const {
    Factors<Pack<T>> factors = factors_;
    double total = 0;
    for_each_run([&](Run<S> run) { total += squares(factors, run); });
    Pack<T> sum(sums_[slice]);
    factors.lr = slice_rate(factors, sum, Pack<T>(total / static_cast<double>(length_)));
    sums_[slice] = hn::GetLane(sum.raw);
    for_each_run([&](Run<S> run) {
      step_run<UpdateRule::Kind::rowwise_adagrad>(factors, table_.parameter, &sums_, run);
    });
  }

  HWY_NOINLINE void step_all_slices(std::int64_t begin, std::int64_t end) const {
    for (std::int64_t slice = begin; slice < end; ++slice) {
      step_slice(slice, [&](auto visit) {
        if (table_.is_dense) {
          visit(Run<S>{slice * length_, length_, table_.gradient + slice * length_});
        } else {
          table_.walk(slice * rows_per_slice_, (slice + 1) * rows_per_slice_, visit);
        }
      });
    }
  }

  [[nodiscard]] HWY_INLINE std::int64_t slice_of(std::int64_t i) const {
    return rows_per_slice_ == 1 ? table_.row_ids[i] : table_.row_ids[i] / rows_per_slice_;
  }

  HWY_INLINE void prefetch_after(std::int64_t i) const {
    table_.prefetch(table_.parameter, table_.width, i, i + 1);
    if (i + rows_ahead < table_.stored) prefetch_line<true>(sums_ + slice_of(i + rows_ahead));
  }

  /// Steps the slices whose first stored row is in the range.
  HWY_NOINLINE void step_stored_slices(std::int64_t first, std::int64_t end) const {
    while (first > 0 && first < end && slice_of(first) == slice_of(first - 1)) ++first;
    while (first < end) {
      prefetch_after(first);
      const std::int64_t slice = slice_of(first);
      std::int64_t next = first + 1;
      while (next < table_.stored && table_.row_ids[next] < (slice + 1) * rows_per_slice_) ++next;
      step_slice(slice, [&](auto visit) {
        for (std::int64_t i = first; i < next; ++i) visit(table_.stored_row(i));
      });
      first = next;
    }
  }

  Factors<Pack<T>> factors_;
  Table<S> table_;
  T* sums_;
  std::int64_t slices_;
  std::int64_t length_;
  std::int64_t rows_per_slice_;
};

template <class S, class Stepper>
void run_stepper(const Stepper& stepper, bool every_row, const GatherTask* sums) {
  if (sums == nullptr) return stepper.run(every_row);
  reduce_into(
      [&](std::int64_t first, std::int64_t last, const void* rows) {
        stepper.step_stored_rows(first, last, static_cast<const S*>(rows));
      },
      sums->plan, sums->table);
}

/// With `sums`, the gradient of each stored row is computed just before its step.
void update_parameter(const UpdateRule& rule, const UpdateTensors& tensors,
                      const GatherTask* sums) {
  if (tensors.parameter.numel() == 0) return;
  dispatch_floating("update", tensors.parameter.dtype(), [&]<class S>() {
    if (rule.kind == UpdateRule::Kind::rowwise_adagrad) {
      run_stepper<S>(SliceStepper<S>(rule, tensors), tensors.every_row, sums);
    } else {
      run_stepper<S>(ElementStepper<S>(rule, tensors), tensors.every_row, sums);
    }
  });
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

void CpuBackend::update(const UpdateRule& rule, const UpdateTensors& tensors) {
  EMBER_FOR_TARGET(update_parameter)(rule, tensors, nullptr);
}

void CpuBackend::update_tables(std::span<const TableUpdate> tables) {
  const auto elements_of = [](const TableUpdate& table) {
    return table.tensors.every_row ? table.tensors.parameter.numel()
                                   : table.gradient.ids.numel() * table.gradient.upstream.size(1);
  };
  for_each_table(tables, elements_of, [this](const TableUpdate& table) {
    const DeferredGradient& gradient = table.gradient;
    // A step on every row costs far more than building the gradient.
    if (gradient.is_reduced || table.tensors.every_row) return reduce_and_update(*this, table);
    const SumsById sums = sums_by_id(gradient);
    UpdateTensors tensors = table.tensors;
    tensors.rows = sums.ids;
    EMBER_FOR_TARGET(update_parameter)(table.rule, tensors, &sums.task);
  });
}

}  // namespace ember::detail::cpu
#endif
