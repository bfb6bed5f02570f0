#pragma once

#include <cmath>
#include <cstdint>

#include "framework/backend/cuda/vector/elements.cuh"

namespace ember::detail::cuda {

/// `code * scale + offset` in every lane, for the scale and the offset that `pair` points to.
template <int lanes>
__device__ Packet<float, lanes> dequantize_lanes(const Packet<std::uint8_t, lanes>& codes,
                                                 const float* pair) {
  const float scale = pair[0];
  const float offset = pair[1];
  Packet<float, lanes> values;
#pragma unroll
  for (int i = 0; i < lanes; ++i) {
    // Placing the code in the low bits of 2^23 is faster than the conversion instruction.
    const float code = __uint_as_float(0x4B000000U | codes[i]) - 0x1p23F;
    values[i] = fmaf(code, scale, offset);
  }
  return values;
}

}  // namespace ember::detail::cuda
