// Each device's memory is one mapping, which is open only while the device works.

#include "tests/emulator/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <new>

#include "framework/core/memory/sanitizers.hpp"
#include "tests/emulator/emulator.hpp"

#if EMBER_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#endif

namespace emulator {
namespace {

constexpr std::size_t alignment = 256;  // also the gap between blocks
constexpr std::size_t page_bytes = 4096;

class Arena {
 public:
  Arena() {
    void* mapping =
        mmap(nullptr, memory_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED) throw std::bad_alloc();
    base_ = static_cast<std::byte*>(mapping);
    madvise(base_, memory_bytes, MADV_HUGEPAGE);  // mprotect takes a step for each page
  }

  void open() {
    if (++openings_ == 1) mprotect(base_, memory_bytes, PROT_READ | PROT_WRITE);
  }
  void close() {
    if (--openings_ == 0) mprotect(base_, memory_bytes, PROT_NONE);
  }

  [[nodiscard]] bool holds(const void* address) const { return offset_of(address) < memory_bytes; }

  [[nodiscard]] bool is_allocated(const void* first, std::size_t bytes) const {
    auto block = blocks_.upper_bound(offset_of(first));
    if (!holds(first) || block == blocks_.begin()) return false;
    --block;
    return offset_of(first) + bytes <= block->first + block->second;
  }

  /// The first gap that is wide enough.
  void* allocate(std::size_t bytes) {
    if (bytes > memory_bytes) return nullptr;
    std::size_t start = alignment;
    for (const auto& [offset, size] : blocks_) {
      if (start + bytes + alignment <= offset) break;
      start = (offset + size + 2 * alignment - 1) / alignment * alignment;
    }
    if (start + bytes + alignment > memory_bytes) return nullptr;
    blocks_[start] = bytes;
#if EMBER_ADDRESS_SANITIZER
    __asan_poison_memory_region(base_ + start - alignment, bytes + 2 * alignment);
    __asan_unpoison_memory_region(base_ + start, bytes);
#endif
    open();
    std::memset(base_ + start, 0xFF, std::min(bytes, std::size_t{1} << 20));
    close();
    return base_ + start;
  }

  bool release(void* block) { return blocks_.erase(offset_of(block)) == 1; }

 private:
  [[nodiscard]] std::size_t offset_of(const void* address) const {
    return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(base_);
  }

  std::byte* base_ = nullptr;
  int openings_ = 0;
  std::map<std::size_t, std::size_t> blocks_;  ///< the size at each offset
};

struct Machine {
  std::recursive_mutex mutex;
  std::array<Arena, device_count> arenas;
};

Machine& machine() {
  static Machine& all = *new Machine;
  return all;
}

}  // namespace

OnDevice::OnDevice(cudaStream_t stream) : OnDevice(device_of(stream)) {}

OnDevice::OnDevice(int device) : device_(device) {
  machine().mutex.lock();
  machine().arenas[device].open();
}

OnDevice::~OnDevice() {
  machine().arenas[device_].close();
  machine().mutex.unlock();
}

int owner_of(const void* address) {
  for (int device = 0; device < device_count; ++device) {
    if (machine().arenas[device].holds(address)) return device;
  }
  return -1;
}

void* allocate(int device, std::size_t bytes) {
  const std::lock_guard lock(machine().mutex);
  return machine().arenas[device].allocate(bytes);
}

bool release(void* block) {
  const std::lock_guard lock(machine().mutex);
  return owner_of(block) >= 0 && machine().arenas[owner_of(block)].release(block);
}

bool is_allocated(int device, const void* first, std::size_t bytes) {
  const std::lock_guard lock(machine().mutex);
  return machine().arenas[device].is_allocated(first, bytes);
}

// A word is taken for an address if it lies where Linux puts heaps and stacks, and is mapped.
// Padding often holds a stale one, so it cannot simply be refused. Only its last byte changes,
// since the first ones may belong to a small member.
void spoil_host_addresses(std::span<std::byte> argument) {
  for (std::size_t i = 0; i + sizeof(void*) <= argument.size(); i += sizeof(void*)) {
    std::byte* word = nullptr;
    std::memcpy(static_cast<void*>(&word), &argument[i], sizeof word);
    const auto number = reinterpret_cast<std::uintptr_t>(word);
    if (number >> 44 == 0 || number >> 47 != 0 || owner_of(word) >= 0) continue;
    unsigned char resident = 0;
    if (mincore(word - number % page_bytes, 1, &resident) == 0)
      argument[i + sizeof word - 1] = std::byte{0xDE};
  }
}

}  // namespace emulator
