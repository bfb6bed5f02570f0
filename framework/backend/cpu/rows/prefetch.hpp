#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace ember::detail::cpu {

/// How many rows ahead of its work a kernel prefetches scattered rows.
inline constexpr std::int64_t prefetch_distance = 64;

/// Prefetches the start of a row; the hardware prefetcher finds the rest of a long one. It goes to
/// L2, which can have several times as many misses outstanding as L1.
template <class T>
[[gnu::always_inline]] inline void prefetch_row(const T* row, std::int64_t width) {
  const std::int64_t bytes = std::min<std::int64_t>(width * std::int64_t{sizeof(T)}, 512);
  for (std::int64_t line = 0; line < bytes; line += 64) {
    __builtin_prefetch(reinterpret_cast<const std::byte*>(row) + line, 0, 2);
  }
}

}  // namespace ember::detail::cpu
