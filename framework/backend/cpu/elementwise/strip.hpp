#pragma once

#include <array>
#include <cstdint>

#include "framework/backend/plans/map.hpp"

namespace ember::detail::cpu {

/// The work of one call of a vector kernel: `count` neighbouring elements of one dtype.
struct Strip {
  /// The mask of an input whose elements follow one another.
  static constexpr std::int64_t advancing = -1;
  /// The mask of an input that is one value, repeated over `widest_vector` bytes.
  static constexpr std::int64_t constant = 0;

  void* out = nullptr;
  std::array<const void*, max_map_inputs> inputs = {};
  /// Element i of input k is `inputs[k][i & masks[k]]`.
  std::array<std::int64_t, max_map_inputs> masks = {};
  std::int64_t count = 0;
  /// Use non-temporal stores. `out` is then aligned to `widest_vector`.
  bool streaming = false;
};

inline constexpr std::int64_t widest_vector = 64;

using StripKernel = void (*)(const Strip&);

/// Null where the map is not defined for the dtype, which is uint8, int32, int64, float32 or
/// float64.
[[nodiscard]] StripKernel map_kernel(Map map, DType dtype);

using ConvertKernel = void (*)(const void* from, void* to, std::int64_t count);

[[nodiscard]] ConvertKernel convert_kernel(DType from, DType to);

}  // namespace ember::detail::cpu
