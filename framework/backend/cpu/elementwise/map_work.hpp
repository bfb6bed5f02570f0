#pragma once

#include <cstdint>

#include "framework/backend/cpu/elementwise/strip.hpp"

namespace ember::detail::cpu {

/// The kernel of a map, and the dtype that it works in. A copy has no kernel.
struct MapWork {
  StripKernel kernel;
  DType dtype;
  std::int64_t grain;  ///< the fewest elements per task
};

[[nodiscard]] MapWork work_for(Map map, DType compute);

/// A result this large gets non-temporal stores: it would only evict its own inputs from the LLC.
inline constexpr std::int64_t streaming_bytes = std::int64_t{16} << 20;

[[nodiscard]] inline bool is_vector_aligned(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) % widest_vector == 0;
}

}  // namespace ember::detail::cpu
