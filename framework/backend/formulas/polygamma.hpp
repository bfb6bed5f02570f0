#pragma once

// The derivatives of lgamma, which the C library lacks. A recurrence moves the argument up to where
// the asymptotic series has all its digits. The CPU has vector forms of the first two.

#include <cmath>
#include <concepts>
#include <limits>

#include "framework/backend/formulas/portable.hpp"

namespace ember::detail::special {

/// The last order whose factorial a double holds.
inline constexpr int highest_polygamma = 170;

/// The sum over k of `B(2k) (n + 2k - 1)! / (n! (2k)! x^2k)`, with the Bernoulli numbers B.
template <std::floating_point T>
EMBER_PORTABLE T bernoulli_series(int n, T x) {
  const T z = 1 / (x * x);
  T factor = static_cast<T>(n + 1) * z;
  T sum = 0;
  int next = n + 2;
  const auto add = [&](double coefficient) {
    sum += static_cast<T>(coefficient) * factor;
    factor *= static_cast<T>(next * (next + 1)) * z;
    next += 2;
  };
  add(1.0 / 12);
  add(-1.0 / 720);
  add(1.0 / 30240);
  add(-1.0 / 1209600);
  add(1.0 / 47900160);
  add(-691.0 / 1307674368000);
  add(1.0 / 74724249600);
  add(-3617.0 / 10670622842880000);
  return sum;
}

template <std::floating_point T>
EMBER_PORTABLE T digamma(T x) {
  if (x == 0) return -1 / x;
  T reflection = 0;
  if (x < 0) {
    const T fraction = x - std::rint(x);
    if (fraction == 0) return std::numeric_limits<T>::quiet_NaN();
    const auto pi = static_cast<T>(3.14159265358979323846);
    reflection = pi / std::tan(pi * fraction);
    x = 1 - x;
  }
  // The reciprocals that the recurrence passes, as one fraction.
  T numerator = 0;
  T denominator = 1;
  while (x < 10) {
    numerator = numerator * x + denominator;
    denominator *= x;
    x += 1;
  }
  return std::log(x) - 1 / (2 * x) - bernoulli_series(0, x) - numerator / denominator - reflection;
}

/// `n! / x^n`, in an order that overflows late.
template <std::floating_point T>
EMBER_PORTABLE T factorial_over_power(int n, T reciprocal) {
  T product = 1;
  for (int k = n; k > 0; --k) product *= static_cast<T>(k) * reciprocal;
  return product;
}

/// The sum over k of `n! / (x + k)^(n + 1)`, for positive x: the magnitude of polygamma.
template <std::floating_point T>
EMBER_PORTABLE T hurwitz_sum(int n, T x) {
  T sum = 0;
  while (x < static_cast<T>(10 + n)) {
    const T reciprocal = 1 / x;
    sum += factorial_over_power(n, reciprocal) * reciprocal;
    x += 1;
  }
  const T series = 1 / static_cast<T>(n) + 1 / (2 * x) + bernoulli_series(n, x);
  return sum + factorial_over_power(n, 1 / x) * series;
}

/// For a whole `order` of at least 1.
template <std::floating_point T>
EMBER_PORTABLE T polygamma(T x, T order) {
  if (!(order >= 1 && order <= highest_polygamma)) return std::numeric_limits<T>::quiet_NaN();
  const int n = static_cast<int>(order);
  const T sign = n % 2 == 1 ? 1 : -1;
  if (!(x <= 0)) return sign * hurwitz_sum(n, x);
  if (x == std::floor(x)) return sign * std::numeric_limits<T>::infinity();
  // The terms left of 0 are a difference of two such sums, so the time does not grow with -x.
  const T right = sign * hurwitz_sum(n, x - std::floor(x));
  return right + hurwitz_sum(n, std::ceil(x) - x) - hurwitz_sum(n, 1 - x);
}

}  // namespace ember::detail::special
