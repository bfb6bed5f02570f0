#pragma once

#include <cstddef>
#include <vector>

namespace ember::detail {

/// Blocks up to this size are recycled through free lists of the calling thread.
inline constexpr std::size_t largest_pooled = 1024;
/// Every block, pooled or not, starts on a cache line.
inline constexpr std::size_t block_alignment = 64;

/// Memory for the many small objects of a tape. Any thread may release a block.
[[nodiscard]] void* pool_allocate(std::size_t bytes);
void pool_release(void* block, std::size_t bytes) noexcept;
/// Frees the blocks that the calling thread holds in reserve.
void empty_pool() noexcept;

/// A base that puts a class in the pool.
struct Pooled {
  // NOLINTNEXTLINE(misc-new-delete-overloads): the sized delete below is its match
  static void* operator new(std::size_t bytes) { return pool_allocate(bytes); }
  static void operator delete(void* block, std::size_t bytes) noexcept {
    pool_release(block, bytes);
  }
};

template <class T>
struct PoolAllocator {
  using value_type = T;

  PoolAllocator() = default;
  template <class U>
  PoolAllocator(const PoolAllocator<U>& /*other*/) {}

  // NOLINTBEGIN(bugprone-sizeof-expression): T may be a pointer
  T* allocate(std::size_t count) { return static_cast<T*>(pool_allocate(count * sizeof(T))); }
  void deallocate(T* block, std::size_t count) noexcept { pool_release(block, count * sizeof(T)); }
  // NOLINTEND(bugprone-sizeof-expression)

  friend bool operator==(PoolAllocator, PoolAllocator) { return true; }
};

template <class T>
using PoolVector = std::vector<T, PoolAllocator<T>>;

}  // namespace ember::detail
