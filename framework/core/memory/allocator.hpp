#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>

#include "framework/core/device.hpp"
#include "framework/core/memory.hpp"

namespace ember::detail {

/// Where an `Allocator` gets its blocks.
struct MemorySource {
  void* (*acquire)(std::size_t bytes);  ///< null when there is no memory
  void (*release)(void* block, std::size_t bytes);
};

/// A caching allocator in front of a device's memory. Sizes are rounded up to size classes, and the
/// least recently used blocks are evicted first.
class Allocator {
 public:
  Allocator(MemorySource source, std::int64_t cache_limit) : source_(source), limit_(cache_limit) {}

  /// When the system refuses, empties the cache and tries once more before it throws.
  [[nodiscard]] void* allocate(std::size_t bytes);
  void release(void* block, std::size_t bytes) noexcept;
  /// Has the next allocation of this size take `block`, if that is in the cache.
  void prefer(const void* block, std::size_t bytes);

  /// Counts memory that comes into use, or with a negative number leaves it.
  void count(std::int64_t bytes) noexcept;

  [[nodiscard]] MemoryStats stats();
  void reset_peak();
  void empty_cache();
  void set_limit(std::int64_t bytes);

 private:
  struct Idle {
    void* block;
    std::uint64_t since;
  };
  static constexpr std::size_t class_count = 256;

  void shrink_to(std::int64_t bytes) noexcept;

  MemorySource source_;
  std::atomic<std::int64_t> in_use_ = 0;
  std::atomic<std::int64_t> peak_ = 0;

  std::mutex mutex_;
  std::array<std::deque<Idle>, class_count> idle_;
  std::uint64_t clock_ = 0;
  std::int64_t limit_;
  std::int64_t cached_ = 0;
  std::int64_t system_allocations_ = 0;
};

[[nodiscard]] Allocator& allocator_for(Device device);

/// The bytes that the calling thread has allocated so far, on any device.
[[nodiscard]] std::int64_t bytes_allocated_by_thread();

/// The size of `count` elements. Throws where no memory could hold them.
[[nodiscard]] std::size_t checked_bytes(std::int64_t count, std::size_t element_size);

/// Uninitialised host memory for the length of a kernel, aligned to a cache line.
template <class T>
class Scratch {
 public:
  explicit Scratch(std::int64_t count)
      : bytes_(checked_bytes(count, sizeof(T))),
        data_(count == 0 ? nullptr
                         : static_cast<T*>(allocator_for(Device::cpu()).allocate(bytes_))) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (data_ != nullptr) allocator_for(Device::cpu()).release(data_, bytes_);
  }

  [[nodiscard]] T* data() const { return data_; }
  T& operator[](std::int64_t index) const { return data_[index]; }

 private:
  std::size_t bytes_;
  T* data_;
};

}  // namespace ember::detail
