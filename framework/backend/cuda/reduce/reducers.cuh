#pragma once

// The reducers. Each has an `Accumulator` for part of a line, which starts as `init()`. It can
// `add` a strip to one, combine two by its call operator, and `finish` one.

#include "framework/backend/cuda/reduce/online_softmax.cuh"
#include "framework/backend/formulas/integer.hpp"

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

struct SumOp {
  template <class T>
  static constexpr T identity = 0;
  template <class T>
  static __device__ T combine(T a, T b) {
    if constexpr (std::integral<T>) {
      return integers::plus(a, b);
    } else {
      return a + b;
    }
  }
};

struct ProductOp {
  template <class T>
  static constexpr T identity = 1;
  template <class T>
  static __device__ T combine(T a, T b) {
    if constexpr (std::integral<T>) {
      return integers::times(a, b);
    } else {
      return a * b;
    }
  }
};

struct MaxOp {
  template <class T>
  static constexpr T identity = lowest<T>();
  template <class T>
  static __device__ T combine(T a, T b) {
    return maximum(a, b);
  }
};

struct MinOp {
  template <class T>
  static constexpr T identity = highest<T>();
  template <class T>
  static __device__ T combine(T a, T b) {
    return minimum(a, b);
  }
};

/// The transform applied to an element before it is reduced. Integers have none.
enum class Transform : std::uint8_t { none, nonzero, magnitude, square, power };

template <class T, class Op>
struct Fold {
  using Lane = T;
  /// See `sum_lanes`.
  using Accumulator =
      std::conditional_t<std::same_as<Op, SumOp> && std::floating_point<T>, double, T>;

  Transform transform = Transform::none;
  double order = 0;  ///< of `Transform::power`
  double divisor = 1;
  T identity = Op::template identity<T>;

  [[nodiscard]] __device__ Accumulator init() const { return identity; }

  __device__ void add(Accumulator& acc, Piece<T> piece) const {
    if constexpr (std::floating_point<T>) {
      if (transform != Transform::none) {
#pragma unroll
        for (T& x : piece.x.lane) x = transformed(x);
      }
    }
    T own = piece.x[0];
#pragma unroll
    for (int i = 1; i < lanes_of<T>; ++i)
      own = i < piece.count ? Op::combine(own, piece.x[i]) : own;
    acc = (*this)(acc, own);
  }

  __device__ Accumulator operator()(Accumulator a, Accumulator b) const {
    return Op::combine(a, b);
  }

  [[nodiscard]] __device__ T finish(Accumulator all) const {
    if constexpr (std::same_as<Op, SumOp> && std::floating_point<T>) {
      if (transform == Transform::square) return static_cast<T>(sqrt(all));
      if (std::same_as<T, double> && transform == Transform::power)
        return static_cast<T>(pow(all, 1 / order));
      return static_cast<T>(all / divisor);
    } else {
      return all;
    }
  }

 private:
  [[nodiscard]] __device__ T transformed(T x) const {
    if (std::same_as<T, double> && transform == Transform::power)
      return pow(abs(x), static_cast<T>(order));
    return transform == Transform::square      ? x * x
           : transform == Transform::magnitude ? abs(x)
                                               : T(x != 0);
  }
};

/// The extreme value and its first position.
template <class T, class Op>
struct ArgExtremum {
  using Lane = T;
  struct Accumulator {
    T value;
    std::int64_t position;
  };

  [[nodiscard]] __device__ Accumulator init() const {
    return {Op::template identity<T>, INT64_MAX};
  }

  __device__ void add(Accumulator& acc, const Piece<T>& piece) const {
    // A spare lane loses to the first, which it equals.
#pragma unroll
    for (int i = 0; i < lanes_of<T>; ++i)
      acc = (*this)(acc, {piece.x[i], piece.position + i * piece.step});
  }

  __device__ Accumulator operator()(Accumulator a, Accumulator b) const {
    const bool is_tie = a.value == b.value || (is_nan(a.value) && is_nan(b.value));
    if (is_tie) return a.position < b.position ? a : b;
    return is_nan(a.value) || Op::combine(a.value, b.value) == a.value ? a : b;
  }

  [[nodiscard]] __device__ T finish(Accumulator all) const { return all.value; }
};

template <class T>
struct LogSumExp {
  using Lane = T;
  using Accumulator = OnlineSoftmax<T>;

  [[nodiscard]] __device__ Accumulator init() const { return {}; }
  __device__ void add(Accumulator& acc, const Piece<T>& piece) const {
    acc.add(piece.x, piece.count);
  }
  __device__ Accumulator operator()(Accumulator a, Accumulator b) const { return a + b; }
  [[nodiscard]] __device__ T finish(Accumulator all) const {
    return log(static_cast<T>(all.total)) + all.shift();
  }
};

struct Variance {
  using Lane = double;
  struct Accumulator {
    double count;
    double mean;
    double squares;  ///< of the deviations from the mean (Welford's M2)
  };

  double correction = 0;
  bool takes_root = false;

  [[nodiscard]] __device__ Accumulator init() const { return {}; }

  __device__ void add(Accumulator& acc, const Piece<double>& piece) const {
    static_assert(lanes_of<double> == 2);
    const double half_delta = (piece.x[1] - piece.x[0]) / 2;
    acc = (*this)(acc, {static_cast<double>(piece.count), piece.x[0] + half_delta,
                        2 * half_delta * half_delta});
  }

  __device__ Accumulator operator()(Accumulator a, Accumulator b) const {
    if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
    const double share = b.count / (a.count + b.count);
    const double delta = b.mean - a.mean;
    return {a.count + b.count, a.mean + delta * share,
            a.squares + b.squares + delta * delta * share * a.count};
  }

  [[nodiscard]] __device__ double finish(Accumulator all) const {
    const double variance = all.squares / maximum(all.count - correction, 0.0);
    return takes_root ? sqrt(variance) : variance;
  }
};

}  // namespace ember::detail::cuda
