#pragma once

#include <cstdint>

#include "framework/core/device.hpp"

namespace ember {

/// What a device's allocator holds.
struct MemoryStats {
  std::int64_t bytes_in_use = 0;        ///< by live tensors and running kernels
  std::int64_t peak_bytes_in_use = 0;   ///< since the start, or `reset_peak_memory`
  std::int64_t bytes_cached = 0;        ///< freed, and kept for reuse
  std::int64_t cache_limit = 0;         ///< the most that is kept
  std::int64_t system_allocations = 0;  ///< requests that the cache could not serve
};

/// The figures as they are now.
[[nodiscard]] MemoryStats memory_stats(Device device = {});
/// Starts the peak again from what is in use.
void reset_peak_memory(Device device = {});

/// Returns cached memory to the system.
void empty_cache(Device device = {});

/// Bounds the cache. On the CPU the default is an eighth of the memory available to the process.
void set_cache_limit(std::int64_t bytes, Device device = {});

}  // namespace ember
