#pragma once

#include <cstddef>
#include <vector>

namespace ember::detail {

/// Blocks up to this size are recycled through free lists of the calling thread.
inline constexpr std::size_t largest_small_block = 1024;
/// Every block, small or large, starts on a cache line.
inline constexpr std::size_t block_alignment = 64;

/// Memory for the many small objects of a tape. Any thread may release a block.
[[nodiscard]] void* allocate_small(std::size_t bytes);
void release_small(void* block, std::size_t bytes) noexcept;
/// Frees the blocks that the calling thread holds in reserve.
void free_small_blocks() noexcept;

/// A base class whose objects are allocated from those free lists.
struct SmallObject {
  // NOLINTNEXTLINE(misc-new-delete-overloads): the sized delete below is its match
  static void* operator new(std::size_t bytes) { return allocate_small(bytes); }
  static void operator delete(void* block, std::size_t bytes) noexcept {
    release_small(block, bytes);
  }
};

template <class T>
struct SmallBlockAllocator {
  using value_type = T;

  SmallBlockAllocator() = default;
  template <class U>
  SmallBlockAllocator(const SmallBlockAllocator<U>& /*other*/) {}

  // NOLINTBEGIN(bugprone-sizeof-expression): T may be a pointer
  T* allocate(std::size_t count) { return static_cast<T*>(allocate_small(count * sizeof(T))); }
  void deallocate(T* block, std::size_t count) noexcept { release_small(block, count * sizeof(T)); }
  // NOLINTEND(bugprone-sizeof-expression)

  friend bool operator==(SmallBlockAllocator, SmallBlockAllocator) { return true; }
};

template <class T>
using SmallBlockVector = std::vector<T, SmallBlockAllocator<T>>;

}  // namespace ember::detail
