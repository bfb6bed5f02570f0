#pragma once

// Binary searches on the device.

#include <cuda_runtime.h>

#include <cstdint>

namespace ember::detail::cuda {

/// How many of `count` ascending elements are below `value`, or with `or_equal` at most it.
template <class T>
__device__ std::int64_t count_less(const T* sorted, std::int64_t count, T value,
                                   bool or_equal = false) {
  std::int64_t low = 0;
  for (std::int64_t high = count; low < high;) {
    const std::int64_t middle = (low + high) / 2;
    if (or_equal ? sorted[middle] <= value : sorted[middle] < value) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

/// The segment that holds a slot. See `GatherReduce::offsets`.
__device__ inline std::int64_t segment_of(const std::int64_t* offsets, std::int64_t segments,
                                          std::int64_t slot) {
  return count_less(offsets, segments, slot + 1) - 1;
}

}  // namespace ember::detail::cuda
