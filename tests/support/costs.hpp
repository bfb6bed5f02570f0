#pragma once

// Costs in bytes of tensors, which do not depend on the machine's speed.

#include <cstdint>

#include "framework/core/function_ref.hpp"
#include "framework/core/memory.hpp"
#include "framework/core/memory/allocator.hpp"

namespace ember::test {

/// All that this thread allocates, whether or not it is freed again.
inline std::int64_t bytes_allocated_by(FunctionRef<void()> work) {
  const std::int64_t before = detail::bytes_allocated_by_thread();
  work();
  return detail::bytes_allocated_by_thread() - before;
}

/// The most that is in use at once, beyond what was at the start.
inline std::int64_t peak_bytes_of(FunctionRef<void()> work) {
  reset_peak_memory();
  const std::int64_t before = memory_stats().bytes_in_use;
  work();
  return memory_stats().peak_bytes_in_use - before;
}

}  // namespace ember::test
