#pragma once

// Order-preserving unsigned keys, by which every back end sorts.

#include <bit>
#include <cstdint>
#include <type_traits>

#include "framework/core/dtype.hpp"

namespace ember::detail {

template <class T>
using SortKey = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;

/// Both zeros have one key, and every NaN has the greatest.
template <class T>
[[nodiscard]] constexpr SortKey<T> sort_key(T element) {
  constexpr SortKey<T> sign = SortKey<T>{1} << (8 * sizeof(SortKey<T>) - 1);
  if constexpr (std::integral<T>) {
    return static_cast<SortKey<T>>(element) ^ (std::is_signed_v<T> ? sign : 0);
  } else {
    const Widened<T> value = element;
    const auto bits = std::bit_cast<SortKey<T>>(value);
    const SortKey<T> magnitude = bits & ~sign;
    const SortKey<T> negative = SortKey<T>{0} - bits / sign;
    const bool is_nan = value != value;  // NOLINT(misc-redundant-expression)
    return is_nan ? ~SortKey<T>{0} : sign + ((magnitude ^ negative) - negative);
  }
}

}  // namespace ember::detail
