#pragma once

#include <array>
#include <cstdint>

#include "framework/core/dtype.hpp"

namespace ember::detail::cpu {

/// As `Strip`, for a sum. Each term has a load instruction of its own, which is how the hardware
/// prefetcher tells streams apart: with four terms to a pass, a sum took twice as long.
struct SumStrip {
  static constexpr int width = 8;

  void* out = nullptr;  ///< may be one of the terms
  std::array<const void*, width> terms = {};
  std::array<std::int64_t, width> masks = {};
  std::int64_t count = 0;
};

using SumKernel = void (*)(const SumStrip&);

/// Adds from left to right, in uint8, int32, int64, float32 or float64.
[[nodiscard]] SumKernel sum_kernel(DType dtype);

}  // namespace ember::detail::cpu
