#pragma once

// The reducers. Each has a `Summary` of part of a line, which starts as `none()`. It can `add` a
// strip to one, join two by its call operator, and `finish` one.

#include "framework/backend/cuda/lines.cuh"
#include "framework/backend/integer_formulas.hpp"

namespace ember::detail::cuda {

/// Some elements of a line. Spare lanes repeat the first.
template <class T>
struct Piece {
  Packet<T> x;
  int count;
  /// Lane i is at `position + i * step` in its line.
  std::int64_t position;
  std::int64_t step;
};

struct Add {
  template <class T>
  static constexpr T neutral = 0;
  template <class T>
  static __device__ T join(T a, T b) {
    if constexpr (std::integral<T>) {
      return integers::plus(a, b);
    } else {
      return a + b;
    }
  }
};

struct Multiply {
  template <class T>
  static constexpr T neutral = 1;
  template <class T>
  static __device__ T join(T a, T b) {
    if constexpr (std::integral<T>) {
      return integers::times(a, b);
    } else {
      return a * b;
    }
  }
};

struct Greatest {
  template <class T>
  static constexpr T neutral = lowest<T>;
  template <class T>
  static __device__ T join(T a, T b) {
    return maximum(a, b);
  }
};

struct Least {
  template <class T>
  static constexpr T neutral = highest<T>;
  template <class T>
  static __device__ T join(T a, T b) {
    return minimum(a, b);
  }
};

/// What an element counts as. Integers count as themselves.
enum class Term : std::uint8_t { itself, truth, magnitude, square, power };

template <class T, class Op>
struct Fold {
  using Lane = T;
  /// See `sum_lanes`.
  using Summary = std::conditional_t<std::same_as<Op, Add> && std::floating_point<T>, double, T>;

  Term term = Term::itself;
  double order = 0;  ///< of `Term::power`
  double divisor = 1;
  T neutral = Op::template neutral<T>;

  [[nodiscard]] __device__ Summary none() const { return neutral; }

  __device__ void add(Summary& summary, Piece<T> piece) const {
    if constexpr (std::floating_point<T>) {
      if (term != Term::itself) {
#pragma unroll
        for (T& x : piece.x.lane) x = term_of(x);
      }
    }
    T own = piece.x[0];
#pragma unroll
    for (int i = 1; i < lanes_of<T>; ++i) own = i < piece.count ? Op::join(own, piece.x[i]) : own;
    summary = (*this)(summary, own);
  }

  __device__ Summary operator()(Summary a, Summary b) const { return Op::join(a, b); }

  [[nodiscard]] __device__ T finish(Summary all) const {
    if constexpr (std::same_as<Op, Add> && std::floating_point<T>) {
      if (term == Term::square) return static_cast<T>(sqrt(all));
      if (std::same_as<T, double> && term == Term::power)
        return static_cast<T>(pow(all, 1 / order));
      return static_cast<T>(all / divisor);
    } else {
      return all;
    }
  }

 private:
  [[nodiscard]] __device__ T term_of(T x) const {
    if (std::same_as<T, double> && term == Term::power) return pow(abs(x), static_cast<T>(order));
    return term == Term::square ? x * x : term == Term::magnitude ? abs(x) : T(x != 0);
  }
};

/// The extreme value and its first position.
template <class T, class Op>
struct Winner {
  using Lane = T;
  struct Summary {
    T value;
    std::int64_t position;
  };

  [[nodiscard]] __device__ Summary none() const { return {Op::template neutral<T>, INT64_MAX}; }

  __device__ void add(Summary& summary, const Piece<T>& piece) const {
    // A spare lane loses to the first, which it equals.
#pragma unroll
    for (int i = 0; i < lanes_of<T>; ++i)
      summary = (*this)(summary, {piece.x[i], piece.position + i * piece.step});
  }

  __device__ Summary operator()(Summary a, Summary b) const {
    const bool is_tie = a.value == b.value || (is_nan(a.value) && is_nan(b.value));
    if (is_tie) return a.position < b.position ? a : b;
    return is_nan(a.value) || Op::join(a.value, b.value) == a.value ? a : b;
  }

  [[nodiscard]] __device__ T finish(Summary all) const { return all.value; }
};

template <class T>
struct LogSumExp {
  using Lane = T;
  using Summary = Exponentials<T>;

  [[nodiscard]] __device__ Summary none() const { return {}; }
  __device__ void add(Summary& summary, const Piece<T>& piece) const {
    summary.add(piece.x, piece.count);
  }
  __device__ Summary operator()(Summary a, Summary b) const { return a + b; }
  [[nodiscard]] __device__ T finish(Summary all) const {
    return log(static_cast<T>(all.total)) + all.shift();
  }
};

struct Variance {
  using Lane = double;
  struct Summary {
    double count;
    double mean;
    double squares;  ///< of the distances from the mean
  };

  double correction = 0;
  bool takes_root = false;

  [[nodiscard]] __device__ Summary none() const { return {}; }

  __device__ void add(Summary& summary, const Piece<double>& piece) const {
    static_assert(lanes_of<double> == 2);
    const double half_gap = (piece.x[1] - piece.x[0]) / 2;
    summary = (*this)(summary, {static_cast<double>(piece.count), piece.x[0] + half_gap,
                                2 * half_gap * half_gap});
  }

  __device__ Summary operator()(Summary a, Summary b) const {
    if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
    const double share = b.count / (a.count + b.count);
    const double gap = b.mean - a.mean;
    return {a.count + b.count, a.mean + gap * share,
            a.squares + b.squares + gap * gap * share * a.count};
  }

  [[nodiscard]] __device__ double finish(Summary all) const {
    const double variance = all.squares / maximum(all.count - correction, 0.0);
    return takes_root ? sqrt(variance) : variance;
  }
};

}  // namespace ember::detail::cuda
