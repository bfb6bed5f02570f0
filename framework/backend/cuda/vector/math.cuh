#pragma once

// What the shared formulas expect of a number, for float and double.

#include <cuda_runtime.h>

#include <cmath>
#include <concepts>
#include <limits>

#include "framework/backend/formulas/polygamma.hpp"

namespace ember::detail::cuda {

using std::abs, std::copysign, std::isinf, std::isnan, std::sqrt;
using std::ceil, std::floor, std::trunc;
using std::exp, std::log, std::tanh;

// These are long, and a kernel would hold a copy for each lane.
#define EMBER_OUT_OF_LINE(name)                       \
  template <std::floating_point T, class... More>     \
  __device__ __noinline__ T name(T x, More... more) { \
    return std::name(x, more...);                     \
  }
EMBER_OUT_OF_LINE(expm1)
EMBER_OUT_OF_LINE(log1p)
EMBER_OUT_OF_LINE(log2)
EMBER_OUT_OF_LINE(log10)
EMBER_OUT_OF_LINE(sin)
EMBER_OUT_OF_LINE(cos)
EMBER_OUT_OF_LINE(tan)
EMBER_OUT_OF_LINE(asin)
EMBER_OUT_OF_LINE(acos)
EMBER_OUT_OF_LINE(atan)
EMBER_OUT_OF_LINE(sinh)
EMBER_OUT_OF_LINE(cosh)
EMBER_OUT_OF_LINE(lgamma)
EMBER_OUT_OF_LINE(erf)
EMBER_OUT_OF_LINE(erfc)
EMBER_OUT_OF_LINE(atan2)
EMBER_OUT_OF_LINE(fmod)
EMBER_OUT_OF_LINE(pow)
#undef EMBER_OUT_OF_LINE

template <std::floating_point T>
__device__ __noinline__ T erfinv(T x) {
  if constexpr (std::same_as<T, float>) {
    return ::erfinvf(x);
  } else {
    return ::erfinv(x);
  }
}

template <std::floating_point T>
__device__ __noinline__ T digamma(T x) {
  return special::digamma(x);
}

template <std::floating_point T>
__device__ __noinline__ T polygamma(T x, T order) {
  return special::polygamma(x, order);
}

/// Halves go to the even neighbour.
template <std::floating_point T>
__device__ T round(T x) {
  return std::rint(x);
}

template <class T>
__device__ T select(bool condition, T a, T b) {
  return condition ? a : b;
}

/// False for integers.
template <class T>
__device__ bool is_nan(T x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

/// NaN wins, and of equal values the first.
template <class T>
__device__ T maximum(T a, T b) {
  return a >= b || is_nan(a) ? a : b;
}
template <class T>
__device__ T minimum(T a, T b) {
  return a <= b || is_nan(a) ? a : b;
}

// Not variable templates: with nvcc 13.0 and g++ 13, those read as zero in host code.
template <class T>
__host__ __device__ constexpr T highest() {
  return std::floating_point<T> ? std::numeric_limits<T>::infinity()
                                : std::numeric_limits<T>::max();
}
template <class T>
__host__ __device__ constexpr T lowest() {
  return std::floating_point<T> ? -highest<T>() : std::numeric_limits<T>::min();
}

}  // namespace ember::detail::cuda
