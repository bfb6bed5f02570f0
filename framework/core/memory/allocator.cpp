#include "framework/core/memory/allocator.hpp"

#include <algorithm>
#include <bit>
#include <new>
#include <ranges>

#include "framework/core/fail.hpp"
#include "framework/core/memory/sanitizers.hpp"
#include "framework/core/memory/small_blocks.hpp"
#include "framework/core/system/gpu_driver.hpp"
#include "framework/core/system/host.hpp"

#if EMBER_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#endif

namespace ember {
namespace detail {
namespace {

constinit thread_local std::int64_t allocated_by_thread = 0;

// Four classes per doubling, so rounding wastes less than a quarter.
std::size_t class_of(std::size_t bytes) {
  const std::size_t last = std::max<std::size_t>(bytes, 256) - 1;
  const auto shift = static_cast<std::size_t>(std::bit_width(last)) - 3;
  return 4 * shift + (last >> shift) - 4;
}

std::size_t bytes_of(std::size_t size_class) { return (size_class % 4 + 5) << (size_class / 4); }

/// Tells AddressSanitizer that only the first `usable` bytes of a block may be touched.
void poison_beyond([[maybe_unused]] void* block, [[maybe_unused]] std::size_t usable,
                   [[maybe_unused]] std::size_t bytes) {
#if EMBER_ADDRESS_SANITIZER
  __asan_poison_memory_region(block, bytes);
  __asan_unpoison_memory_region(block, usable);
#endif
}

}  // namespace

void* Allocator::allocate(std::size_t bytes) {
  const std::size_t size_class = class_of(bytes);
  const std::size_t rounded = bytes_of(size_class);
  void* block = nullptr;
  {
    const std::lock_guard lock(mutex_);
    if (auto& idle = idle_[size_class]; !idle.empty()) {
      block = idle.back().block;
      idle.pop_back();
      cached_ -= static_cast<std::int64_t>(rounded);
    } else {
      ++system_allocations_;
    }
  }
  if (block == nullptr) block = source_.acquire(rounded);
  if (block == nullptr) {
    empty_cache();
    block = source_.acquire(rounded);
  }
  if (block == nullptr) {
    fail("out of memory: cannot allocate {} bytes, with {} bytes in use", bytes, in_use_.load());
  }
  poison_beyond(block, bytes, rounded);
  count(static_cast<std::int64_t>(bytes));
  return block;
}

void Allocator::release(void* block, std::size_t bytes) noexcept {
  count(-static_cast<std::int64_t>(bytes));
  const std::size_t size_class = class_of(bytes);
  const std::size_t rounded = bytes_of(size_class);
  const std::lock_guard lock(mutex_);
  const auto keep = [&] {
    try {
      return idle_[size_class].push_back({block, ++clock_}), true;
    } catch (const std::bad_alloc&) {
      return false;
    }
  };
  if (static_cast<std::int64_t>(rounded) > limit_ || !keep()) {
    poison_beyond(block, rounded, rounded);
    source_.release(block, rounded);
    return;
  }
  poison_beyond(block, 0, rounded);
  cached_ += static_cast<std::int64_t>(rounded);
  shrink_to(limit_);
}

void Allocator::prefer(const void* block, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  auto idle = idle_[class_of(bytes)] | std::views::reverse;
  const auto found = std::ranges::find(idle, block, &Idle::block);
  if (found != idle.end()) std::swap(found->block, idle.front().block);
}

void Allocator::count(std::int64_t bytes) noexcept {
  const std::int64_t now = in_use_.fetch_add(bytes, std::memory_order_relaxed) + bytes;
  if (bytes <= 0) return;
  allocated_by_thread += bytes;
  std::int64_t peak = peak_.load(std::memory_order_relaxed);
  while (now > peak && !peak_.compare_exchange_weak(peak, now, std::memory_order_relaxed)) {
  }
}

void Allocator::shrink_to(std::int64_t bytes) noexcept {
  while (cached_ > bytes) {
    auto* oldest = std::ranges::min_element(idle_, {}, [](const std::deque<Idle>& idle) {
      return idle.empty() ? UINT64_MAX : idle.front().since;
    });
    const std::size_t rounded = bytes_of(static_cast<std::size_t>(oldest - idle_.data()));
    poison_beyond(oldest->front().block, rounded, rounded);
    source_.release(oldest->front().block, rounded);
    oldest->pop_front();
    cached_ -= static_cast<std::int64_t>(rounded);
  }
}

MemoryStats Allocator::stats() {
  const std::lock_guard lock(mutex_);
  return {in_use_, peak_, cached_, limit_, system_allocations_};
}

void Allocator::reset_peak() { peak_ = in_use_.load(); }

void Allocator::empty_cache() {
  const std::lock_guard lock(mutex_);
  shrink_to(0);
}

void Allocator::set_limit(std::int64_t bytes) {
  const std::lock_guard lock(mutex_);
  limit_ = bytes;
  shrink_to(limit_);
}

Allocator& allocator_for(Device device) {
  if (!device.is_cpu()) return gpu_allocator(device);
  // Never destroyed: tensors with static lifetime release their memory after main returns.
  static auto& host =
      *new Allocator({acquire_host_memory, release_host_memory}, usable_memory() / 8);
  return host;
}

std::size_t checked_bytes(std::int64_t count, std::size_t element_size) {
  std::int64_t bytes = 0;
  if (count < 0 || __builtin_mul_overflow(count, element_size, &bytes)) {
    fail("out of memory: cannot allocate {} elements of {} bytes", count, element_size);
  }
  return static_cast<std::size_t>(bytes);
}

std::int64_t bytes_allocated_by_thread() { return allocated_by_thread; }

}  // namespace detail

MemoryStats memory_stats(Device device) { return detail::allocator_for(device).stats(); }

void reset_peak_memory(Device device) { detail::allocator_for(device).reset_peak(); }

void empty_cache(Device device) {
  detail::allocator_for(device).empty_cache();
  detail::free_small_blocks();
  if (device.is_cuda()) detail::wait_for_gpu(device);  // its blocks are freed in the queue's order
}

void set_cache_limit(std::int64_t bytes, Device device) {
  if (bytes < 0) fail("set_cache_limit: expected 0 bytes or more, but got {}", bytes);
  detail::allocator_for(device).set_limit(bytes);
  if (device.is_cuda()) detail::wait_for_gpu(device);
}

}  // namespace ember
