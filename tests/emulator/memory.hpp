#pragma once

#include <cstddef>

namespace emulator {

inline constexpr std::size_t memory_bytes = std::size_t{4} << 30;  ///< of each device

/// Null when the device is full. A new block starts with bytes that read as NaN.
[[nodiscard]] void* allocate(int device, std::size_t bytes);
/// Whether `block` was one.
[[nodiscard]] bool release(void* block);
/// Whether the range lies within one block of that device.
[[nodiscard]] bool is_allocated(int device, const void* first, std::size_t bytes);

}  // namespace emulator
