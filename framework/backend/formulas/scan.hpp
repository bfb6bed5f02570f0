#pragma once

// What each scan computes, written once for every back end. A fold's `State` sums up a run of
// elements. `combine` joins two runs, the earlier first, and is associative. `W` is the type in
// which the elements are taken: double or int64.

#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "framework/backend/formulas/integer.hpp"
#include "framework/backend/formulas/portable.hpp"
#include "framework/backend/plans/scan.hpp"

namespace ember::detail::scans {

template <class T>
using Wide = std::conditional_t<std::floating_point<T>, double, std::int64_t>;

template <class W>
struct Sum {
  using State = W;
  static constexpr State identity() { return 0; }
  static constexpr State of(W x) { return x; }
  static constexpr W result(State state) { return state; }
  static constexpr State combine(State a, State b) {
    if constexpr (std::integral<W>) {
      return integers::plus(a, b);
    } else {
      return a + b;
    }
  }
};

template <class W>
struct Product {
  using State = W;
  static constexpr State identity() { return 1; }
  static constexpr State of(W x) { return x; }
  static constexpr W result(State state) { return state; }
  static constexpr State combine(State a, State b) {
    if constexpr (std::integral<W>) {
      return integers::times(a, b);
    } else {
      return a * b;
    }
  }
};

template <class W, bool is_max>
struct Extreme {
  struct State {
    W value;
    std::int64_t index;
  };
  /// Any element that follows it wins.
  static constexpr State identity() {
    using Limits = std::numeric_limits<W>;
    if constexpr (std::integral<W>) {
      return {is_max ? Limits::min() : Limits::max(), 0};
    } else {
      return {is_max ? -Limits::infinity() : Limits::infinity(), 0};
    }
  }
  static constexpr State of(W x, std::int64_t index) { return {x, index}; }
  static constexpr W result(State state) { return state.value; }
  static constexpr State combine(State a, State b) {
    const bool is_nan = b.value != b.value;  // NOLINT(misc-redundant-expression)
    return is_nan || (is_max ? b.value >= a.value : b.value <= a.value) ? b : a;
  }
};

struct LogSumExp {
  /// The sum of exponentials is `exp(max) (1 + rest)`.
  struct State {
    double max;
    double rest;
  };
  static constexpr State identity() { return {-std::numeric_limits<double>::infinity(), 0}; }
  static constexpr State of(double x) { return {x, 0}; }
  EMBER_PORTABLE static double result(State state) { return state.max + std::log1p(state.rest); }
  EMBER_PORTABLE static State combine(State a, State b) {
    const State high = a.max < b.max ? b : a;
    const State low = a.max < b.max ? a : b;
    // Equal infinities have no difference.
    const double ratio = a.max == b.max ? 1 : std::exp(low.max - high.max);
    return {high.max, high.rest + (1 + low.rest) * ratio};
  }
};

struct Recurrence {
  /// A run turns the result `h` before it into `factor * h + value`.
  struct State {
    double factor;
    double value;
  };
  static constexpr State identity() { return {1, 0}; }
  static constexpr State of(double x, double factor) { return {factor, x}; }
  static constexpr double result(State state) { return state.value; }
  /// 0 stays 0 under a factor that has overflowed.
  static constexpr State combine(State a, State b) {
    return {a.factor * b.factor, a.value == 0 ? b.value : a.value * b.factor + b.value};
  }
};

template <class Fold>
concept Indexed = requires(typename Fold::State state) { state.index; };

/// A scan's tensors. An element's offset is that of its line, plus its position times `step`.
template <class Fold, class T>
struct Lines {
  using State = typename Fold::State;

  const T* input = nullptr;
  T* out = nullptr;
  std::int64_t step = 0;
  const T* factors = nullptr;
  std::int64_t* indices = nullptr;

  /// The state of the one element `x`.
  [[nodiscard]] EMBER_PORTABLE State state_of(T x, [[maybe_unused]] std::int64_t offset,
                                              [[maybe_unused]] std::int64_t position) const {
    if constexpr (std::same_as<T, State>) {
      return x;
    } else if constexpr (Indexed<Fold>) {
      return Fold::of(x, position);
    } else if constexpr (std::same_as<Fold, Recurrence>) {
      return Fold::of(x, position == 0 ? 0 : factors[step < 0 ? offset - step : offset]);
    } else {
      return Fold::of(x);
    }
  }

  /// The element that a state stands for. Its index, if it has one, is written here.
  [[nodiscard]] EMBER_PORTABLE T finish(State state, [[maybe_unused]] std::int64_t offset) const {
    if constexpr (std::same_as<T, State>) {
      return state;
    } else {
      if constexpr (Indexed<Fold>) indices[offset] = state.index;
      return static_cast<T>(Fold::result(state));
    }
  }
};

template <class Fold, class T>
Lines<Fold, T> lines_of(const Scan& plan) {
  const std::int64_t inner = plan.input.size(2);
  const std::int64_t first = plan.reversed ? (plan.input.size(1) - 1) * inner : 0;
  return {.input = plan.input.data<const T>() + first,
          .out = plan.out.data<T>() + first,
          .step = plan.reversed ? -inner : inner,
          .factors = plan.factors.defined() ? plan.factors.data<const T>() + first : nullptr,
          .indices = plan.indices.data_or_null<std::int64_t>()};
}

template <class T, class Kernel>
void with_lines_of(const Scan& plan, Kernel kernel) {
  using Kind = Scan::Kind;
  if (plan.kind == Kind::product) return kernel(lines_of<Product<Wide<T>>, T>(plan));
  if (plan.kind == Kind::max) return kernel(lines_of<Extreme<Wide<T>, true>, T>(plan));
  if (plan.kind == Kind::min) return kernel(lines_of<Extreme<Wide<T>, false>, T>(plan));
  if constexpr (std::floating_point<T>) {
    if (plan.kind == Kind::logsumexp) return kernel(lines_of<LogSumExp, T>(plan));
    kernel(lines_of<Recurrence, T>(plan));
  }
}

/// Calls `kernel` with the Lines of the plan's fold and dtype.
template <class Kernel>
void with_lines(const Scan& plan, Kernel kernel) {
  switch (plan.out.dtype()) {
    case DType::float32: return with_lines_of<float>(plan, kernel);
    case DType::float64: return with_lines_of<double>(plan, kernel);
    default: return with_lines_of<std::int64_t>(plan, kernel);
  }
}

}  // namespace ember::detail::scans
