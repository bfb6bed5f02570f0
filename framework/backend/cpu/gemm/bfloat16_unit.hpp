#pragma once

#include <cstdint>

namespace ember::detail::cpu {

/// What multiplies bfloat16 on the AVX-512 target. Each one implies those before it.
enum class BFloat16Unit : std::uint8_t {
  none,  ///< operands are widened to float32
  dot,   ///< AVX512-BF16's dot product
  amx,   ///< AMX's tile product
};

/// The best that the processor, the system and the target in use allow.
[[nodiscard]] BFloat16Unit bfloat16_unit();

/// Rules out the units above `best`, between operations, so that one processor can test them all.
void limit_bfloat16_unit(BFloat16Unit best);

}  // namespace ember::detail::cpu
