#pragma once

#include <array>
#include <cstdint>

#include "framework/core/random.hpp"

namespace ember::detail {

/// The constants of Philox4x32-10: what multiplies words 0 and 2, and what each round adds to the
/// key's two words.
inline constexpr int philox_rounds = 10;
inline constexpr std::uint32_t philox_multiplier0 = 0xD2511F53;
inline constexpr std::uint32_t philox_multiplier1 = 0xCD9E8D57;
inline constexpr std::uint32_t philox_key_step0 = 0x9E3779B9;
inline constexpr std::uint32_t philox_key_step1 = 0xBB67AE85;

/// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): the 128 random bits at position `block` of
/// a draw. The key is the seed, and the counter is the block followed by the draw's number.
constexpr std::array<std::uint32_t, 4> philox(RandomState state, std::uint64_t block) {
  const auto low = [](std::uint64_t word) { return static_cast<std::uint32_t>(word); };
  const auto high = [](std::uint64_t word) { return static_cast<std::uint32_t>(word >> 32); };

  std::array<std::uint32_t, 4> words{low(block), high(block), low(state.draws), high(state.draws)};
  std::uint32_t key0 = low(state.seed);
  std::uint32_t key1 = high(state.seed);
  for (int round = 0; round < philox_rounds; ++round) {
    const std::uint64_t first = std::uint64_t{philox_multiplier0} * words[0];
    const std::uint64_t second = std::uint64_t{philox_multiplier1} * words[2];
    words = {high(second) ^ words[1] ^ key0, low(second), high(first) ^ words[3] ^ key1,
             low(first)};
    key0 += philox_key_step0;
    key1 += philox_key_step1;
  }
  return words;
}

}  // namespace ember::detail
