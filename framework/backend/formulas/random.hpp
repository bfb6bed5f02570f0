#pragma once

// How random bits become numbers, written once for every back end.

#include <array>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <numbers>

#include "framework/backend/formulas/portable.hpp"
#include "framework/core/random/philox.hpp"

namespace ember::detail {

/// The numbers of type `T` that one block of 128 bits yields.
template <class T>
using RandomBlock = std::array<T, 16 / sizeof(T)>;

constexpr std::uint64_t joined(std::uint32_t high, std::uint32_t low) {
  return std::uint64_t{high} << 32 | low;
}

/// Uniform in [0, 1).
template <std::floating_point T>
constexpr RandomBlock<T> uniform_block(RandomState state, std::uint64_t block) {
  const auto words = philox(state, block);
  RandomBlock<T> numbers{};
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    if constexpr (std::same_as<T, float>) {
      numbers[i] = static_cast<T>(words[i] >> 8) * 0x1p-24F;
    } else {
      numbers[i] = static_cast<T>(joined(words[2 * i], words[2 * i + 1]) >> 11) * 0x1p-53;
    }
  }
  return numbers;
}

/// Standard normal, by the Box-Muller transform.
template <std::floating_point T>
EMBER_PORTABLE RandomBlock<T> normal_block(RandomState state, std::uint64_t block) {
  RandomBlock<T> numbers = uniform_block<T>(state, block);
  for (std::size_t i = 0; i < numbers.size(); i += 2) {
    const T radius = std::sqrt(-2 * std::log(1 - numbers[i]));
    const T angle = 2 * std::numbers::pi_v<T> * numbers[i + 1];
    numbers[i] = radius * std::cos(angle);
    numbers[i + 1] = radius * std::sin(angle);
  }
  return numbers;
}

/// Moves a number from [0, 1) to [low, high), as an element of type `S`.
template <class S, class T>
constexpr S scale_uniform(T unit, T low, T high) {
  const S value(low + (high - low) * unit);
  return value < high ? value : S(low);  // rounding can reach the excluded end
}

template <class S, class T>
constexpr S scale_normal(T normal, T mean, T deviation) {
  return S(mean + deviation * normal);
}

/// Uniform in [low, high). A whole block goes into it, which leaves no bias even for a huge range.
constexpr std::int64_t random_integer(RandomState state, std::uint64_t block, std::int64_t low,
                                      std::int64_t high) {
  __extension__ using Wide = unsigned __int128;
  const auto words = philox(state, block);
  const Wide range = static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low);
  const Wide scaled =
      range * joined(words[0], words[1]) + (range * joined(words[2], words[3]) >> 64);
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(low) +
                                   static_cast<std::uint64_t>(scaled >> 64));
}

}  // namespace ember::detail
