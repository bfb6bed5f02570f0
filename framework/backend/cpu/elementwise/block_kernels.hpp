#pragma once

#include <cstdint>

namespace ember::detail::cpu {

/// A matrix of elements to move, bit for bit, to a place that it does not overlap.
struct MovedBlock {
  /// In elements. Those of the source may be 0 or negative.
  struct Steps {
    std::int64_t row = 0;
    std::int64_t column = 1;
  };

  const void* from;
  Steps from_steps;
  void* to;
  Steps to_steps;
  std::int64_t rows;
  std::int64_t columns;
};

using BlockKernel = void (*)(const MovedBlock&);

/// For elements of `size` bytes.
[[nodiscard]] BlockKernel block_kernel(std::int64_t size);

}  // namespace ember::detail::cpu
