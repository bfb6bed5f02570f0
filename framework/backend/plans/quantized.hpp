#pragma once

#include <cstdint>

#include "framework/core/tensor/tensor.hpp"

namespace ember::detail {

/// Kernels rely on a vector never straddling two groups.
inline constexpr std::int64_t least_group_size = 16;

/// A matrix of 8-bit weights. Each row is cut into groups of `group_size` columns, of which the
/// last may be shorter. An element stands for `code * scale + offset`, computed in float32.
struct QuantizedMatrix {
  Tensor codes;         ///< contiguous uint8 [rows, columns]
  Tensor scale_offset;  ///< contiguous float32 [rows, groups, 2]
  /// A power of two from `least_group_size` on.
  std::int64_t group_size = 0;

  [[nodiscard]] QuantizedMatrix rows(std::int64_t first, std::int64_t count) const {
    return {codes.narrow(0, first, count), scale_offset.narrow(0, first, count), group_size};
  }
};

}  // namespace ember::detail
