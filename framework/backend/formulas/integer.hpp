#pragma once

// What each Map computes on integers, written once for every back end. Results wrap around, and a
// zero divisor, which callers refuse, gives 0 instead of a trap.

#include <concepts>
#include <type_traits>

#include "framework/backend/plans/map.hpp"

namespace ember::detail::integers {

// clang-format off
#define EMBER_DEFINE template <std::integral T> [[gnu::always_inline]] constexpr T

/// Overflow is defined only for unsigned types.
template <std::integral T>
using Bits = std::make_unsigned_t<T>;

EMBER_DEFINE plus(T a, T b) { return static_cast<T>(Bits<T>(a) + Bits<T>(b)); }
EMBER_DEFINE minus(T a, T b) { return static_cast<T>(Bits<T>(a) - Bits<T>(b)); }
EMBER_DEFINE times(T a, T b) { return static_cast<T>(Bits<T>(a) * Bits<T>(b)); }

/// Dividing the lowest value by -1 traps.
template <std::integral T>
constexpr bool is_minus_one(T x) { return std::is_signed_v<T> && x == T(-1); }
EMBER_DEFINE quotient(T a, T b) { return b == 0 ? T(0) : is_minus_one(b) ? minus(T(0), a) : T(a / b); }
EMBER_DEFINE rest(T a, T b) { return b == 0 || is_minus_one(b) ? T(0) : T(a % b); }

template <std::integral T>
constexpr bool truncates_upwards(T a, T b) { return rest(a, b) != 0 && (a > 0) != (b > 0); }

EMBER_DEFINE formula(Of<Map::neg>, T x) { return minus(T(0), x); }
EMBER_DEFINE formula(Of<Map::abs>, T x) { return x > 0 ? x : minus(T(0), x); }
EMBER_DEFINE formula(Of<Map::sign>, T x) { return x > 0 ? T(1) : x == 0 ? T(0) : T(-1); }
EMBER_DEFINE formula(Of<Map::square>, T x) { return times(x, x); }
EMBER_DEFINE formula(Of<Map::relu>, T x) { return x > 0 ? x : T(0); }

EMBER_DEFINE formula(Of<Map::add>, T a, T b) { return plus(a, b); }
EMBER_DEFINE formula(Of<Map::add_four>, T a, T b, T c, T d) { return plus(plus(a, b), plus(c, d)); }
EMBER_DEFINE formula(Of<Map::add_scaled>, T a, T b, T alpha) { return plus(a, times(alpha, b)); }
EMBER_DEFINE formula(Of<Map::sub>, T a, T b) { return minus(a, b); }
EMBER_DEFINE formula(Of<Map::mul>, T a, T b) { return times(a, b); }
EMBER_DEFINE formula(Of<Map::div_trunc>, T a, T b) { return quotient(a, b); }
EMBER_DEFINE formula(Of<Map::fmod>, T a, T b) { return rest(a, b); }
EMBER_DEFINE formula(Of<Map::floor_divide>, T a, T b) { return minus(quotient(a, b), T(truncates_upwards(a, b))); }
EMBER_DEFINE formula(Of<Map::remainder>, T a, T b) { return plus(rest(a, b), truncates_upwards(a, b) ? b : T(0)); }
EMBER_DEFINE formula(Of<Map::maximum>, T a, T b) { return a < b ? b : a; }
EMBER_DEFINE formula(Of<Map::minimum>, T a, T b) { return b < a ? b : a; }
EMBER_DEFINE formula(Of<Map::where>, T condition, T a, T b) { return condition != 0 ? a : b; }

EMBER_DEFINE formula(Of<Map::clamp>, T x, T low, T high) {
  return formula(Of<Map::minimum>(), formula(Of<Map::maximum>(), x, low), high);
}

/// A negative power truncates to 0, unless the base is 1 or -1.
EMBER_DEFINE formula(Of<Map::pow>, T base, T exponent) {
  if (exponent != 0 && !(exponent > 0) && base != 1 && !is_minus_one(base)) return 0;
  T power = 1;
  for (auto bits = Bits<T>(exponent); bits != 0; bits >>= 1) {
    if ((bits & 1U) != 0) power = times(power, base);
    base = times(base, base);
  }
  return power;
}

EMBER_DEFINE formula(Of<Map::bitwise_not>, T x) { return static_cast<T>(~x); }
EMBER_DEFINE formula(Of<Map::bitwise_and>, T a, T b) { return a & b; }
EMBER_DEFINE formula(Of<Map::bitwise_or>, T a, T b) { return a | b; }
EMBER_DEFINE formula(Of<Map::bitwise_xor>, T a, T b) { return a ^ b; }

/// A count that is negative, or the width or more, shifts every bit out.
template <std::integral T>
constexpr bool shifts_all_out(T count) { return Bits<T>(count) >= 8 * sizeof(T); }

EMBER_DEFINE formula(Of<Map::left_shift>, T x, T count) {
  return shifts_all_out(count) ? T(0) : static_cast<T>(Bits<T>(x) << count);
}

EMBER_DEFINE formula(Of<Map::right_shift>, T x, T count) {
  constexpr T last = 8 * sizeof(T) - 1;
  return static_cast<T>(shifts_all_out(count) ? x >> last >> 1 : x >> count);
}

EMBER_DEFINE formula(Of<Map::eq>, T a, T b) { return a == b; }
EMBER_DEFINE formula(Of<Map::ne>, T a, T b) { return a != b; }
EMBER_DEFINE formula(Of<Map::lt>, T a, T b) { return a < b; }
EMBER_DEFINE formula(Of<Map::le>, T a, T b) { return a <= b; }
EMBER_DEFINE formula(Of<Map::gt>, T a, T b) { return a > b; }
EMBER_DEFINE formula(Of<Map::ge>, T a, T b) { return a >= b; }
EMBER_DEFINE formula(Of<Map::logical_not>, T x) { return x == 0; }
EMBER_DEFINE formula(Of<Map::logical_and>, T a, T b) { return a != 0 && b != 0; }
EMBER_DEFINE formula(Of<Map::logical_or>, T a, T b) { return a != 0 || b != 0; }

#undef EMBER_DEFINE
// clang-format on

}  // namespace ember::detail::integers
