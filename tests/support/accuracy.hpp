#pragma once

// Measures the vector math kernels against the C library in a wider type.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include "framework/backend/cpu/elementwise/strip.hpp"
#include "framework/core/dtype.hpp"

namespace ember::test {

/// The error that every math function stays within.
inline constexpr double ulp_limit = 4;

template <class Wide>
struct UnaryFunction {
  const char* name;
  detail::Map map;
  Wide (*exact)(Wide);
};

template <class Wide>
inline constexpr auto unary_functions = std::to_array<UnaryFunction<Wide>>({
    {"exp", detail::Map::exp, [](Wide x) { return std::exp(x); }},
    {"expm1", detail::Map::expm1, [](Wide x) { return std::expm1(x); }},
    {"log", detail::Map::log, [](Wide x) { return std::log(x); }},
    {"log1p", detail::Map::log1p, [](Wide x) { return std::log1p(x); }},
    {"log2", detail::Map::log2, [](Wide x) { return std::log2(x); }},
    {"tanh", detail::Map::tanh, [](Wide x) { return std::tanh(x); }},
    {"sigmoid", detail::Map::sigmoid, [](Wide x) { return 1 / (1 + std::exp(-x)); }},
    {"erf", detail::Map::erf, [](Wide x) { return std::erf(x); }},
    {"erfc", detail::Map::erfc, [](Wide x) { return std::erfc(x); }},
    {"sin", detail::Map::sin, [](Wide x) { return std::sin(x); }},
    {"cos", detail::Map::cos, [](Wide x) { return std::cos(x); }},
    {"log10", detail::Map::log10, [](Wide x) { return std::log10(x); }},
    {"asin", detail::Map::asin, [](Wide x) { return std::asin(x); }},
    {"acos", detail::Map::acos, [](Wide x) { return std::acos(x); }},
    {"atan", detail::Map::atan, [](Wide x) { return std::atan(x); }},
    {"sinh", detail::Map::sinh, [](Wide x) { return std::sinh(x); }},
    {"cosh", detail::Map::cosh, [](Wide x) { return std::cosh(x); }},
    {"tan", detail::Map::tan, [](Wide x) { return std::tan(x); }},
});

/// Runs a map's kernel, for the target in use, on inputs of one length.
template <class T, class... Rest>
std::vector<T> run_kernel(detail::Map map, const std::vector<T>& first, const Rest&... rest) {
  std::vector<T> results(first.size());
  detail::cpu::Strip strip{
      .out = results.data(), .inputs = {first.data(), rest.data()...}, .count = std::ssize(first)};
  strip.masks.fill(detail::cpu::Strip::advancing);
  detail::cpu::map_kernel(map, dtype_of<T>)(strip);
  return results;
}

/// The distance from the exact value, in units of its last place as a T. A wrong sign, even of
/// zero, and a wrong NaN or infinity are infinitely far.
template <class T, class Wide>
double ulp_error(T got, Wide exact) {
  using Limits = std::numeric_limits<T>;
  constexpr double wrong = std::numeric_limits<double>::infinity();
  if (std::isnan(got) || std::isnan(exact)) return std::isnan(got) == std::isnan(exact) ? 0 : wrong;
  if (std::signbit(got) != std::signbit(exact)) return wrong;
  if (std::isinf(got) || std::isinf(exact)) return got == static_cast<T>(exact) ? 0 : wrong;
  if (exact == 0) return got == 0 ? 0 : wrong;
  const int exponent = std::max(std::ilogb(exact), Limits::min_exponent - 1);
  return static_cast<double>(std::scalbn(std::abs(got - exact), Limits::digits - 1 - exponent));
}

}  // namespace ember::test
