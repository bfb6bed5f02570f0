#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <type_traits>

namespace ember {
namespace detail {

/// Narrows to float by rounding to odd, so that rounding on to 16 bits equals one rounding.
template <class T>
constexpr float rounded_to_odd(T value) {
  if constexpr (std::same_as<T, float>) {
    return value;
  } else {
    // Only a long double holds every 64-bit integer.
    using Exact = std::conditional_t<std::same_as<T, double> || sizeof(T) < 8, double, long double>;
    const auto wide = static_cast<Exact>(value);
    const auto nearest = static_cast<float>(wide);
    if (nearest == wide || wide != wide) return nearest;  // NOLINT(misc-redundant-expression)
    const bool overshot = wide < 0 ? nearest < wide : nearest > wide;
    return std::bit_cast<float>((std::bit_cast<std::uint32_t>(nearest) - (overshot ? 1 : 0)) | 1U);
  }
}

template <class T>
concept Number = std::integral<T> || std::floating_point<T>;

}  // namespace detail

/// An IEEE binary16 number. It is only stored: arithmetic goes through float.
struct Float16 {
  std::uint16_t bits;

  Float16() = default;
  /// Rounds once, to nearest even.
  template <detail::Number T>
  constexpr explicit Float16(T value) : bits(encode(detail::rounded_to_odd(value))) {}

  constexpr operator float() const {
    const std::uint32_t sign = (bits & 0x8000U) << 16;
    const std::uint32_t rest = bits & 0x7FFFU;
    const std::uint32_t subnormal =
        std::bit_cast<std::uint32_t>(static_cast<float>(rest) * 0x1p-24F);
    const std::uint32_t normal = (rest << 13) + (rest >= 0x7C00U ? 0x70000000U : 0x38000000U);
    return std::bit_cast<float>(sign | (rest < 0x0400U ? subnormal : normal));
  }

 private:
  static constexpr std::uint16_t encode(float value) {
    const auto all = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t rest = all & 0x7FFFFFFFU;
    std::uint32_t code = 0;
    if (rest >= 0x47800000U) {  // 2^16 and beyond
      code = rest > 0x7F800000U ? 0x7E00U : 0x7C00U;
    } else if (rest < 0x38800000U) {  // Adding 0.5 leaves a subnormal's bits, rounded, at the end.
      code = std::bit_cast<std::uint32_t>(std::bit_cast<float>(rest) + 0.5F) - 0x3F000000U;
    } else {
      code = (rest - 0x38000000U + 0x0FFFU + ((rest >> 13) & 1U)) >> 13;
    }
    return static_cast<std::uint16_t>(code | ((all >> 16) & 0x8000U));
  }
};

/// The upper half of a float. It is only stored: arithmetic goes through float.
struct BFloat16 {
  std::uint16_t bits;

  BFloat16() = default;
  /// Rounds once, to nearest even.
  template <detail::Number T>
  constexpr explicit BFloat16(T value) : bits(encode(detail::rounded_to_odd(value))) {}

  constexpr operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

 private:
  static constexpr std::uint16_t encode(float value) {
    const auto all = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t rounded = all + 0x7FFFU + ((all >> 16) & 1U);
    return static_cast<std::uint16_t>((value != value ? all | 0x00400000U : rounded) >> 16);
  }
};

}  // namespace ember
