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

/// A line that is fetched to be written arrives owned, so the store need not wait for other cores
/// to give up their copies. Compilers emit that instruction only for targets that name it.
template <bool to_write>
[[gnu::always_inline]] inline void prefetch_line(const void* address) {
#ifdef __x86_64__
  if constexpr (to_write) {
    asm volatile("prefetchw (%0)" : : "r"(address));
    return;
  }
#endif
  __builtin_prefetch(address, to_write ? 1 : 0, 3);
}

/// `prefetch_row`, but to L1, for a loop that does too little with a row to hide L2's latency.
template <bool to_write = false, class T>
[[gnu::always_inline]] inline void prefetch_row_to_l1(const T* row, std::int64_t width) {
  const auto* const first = reinterpret_cast<const std::byte*>(row);
  const std::int64_t bytes = std::min<std::int64_t>(width * std::int64_t{sizeof(T)}, 512);
  for (std::int64_t line = 0; line < bytes; line += 64) prefetch_line<to_write>(first + line);
  if (bytes % 64 != 0) prefetch_line<to_write>(first + bytes - 1);
}

}  // namespace ember::detail::cpu
