// Each device's memory is one mapping, which is open only while the device works.

#include "tests/emulator/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "framework/core/memory/sanitizers.hpp"
#include "tests/emulator/streams.hpp"

#if EMBER_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#endif

namespace emulator {
namespace {

constexpr std::size_t alignment = 256;  // also the gap between blocks
constexpr std::size_t page_bytes = 4096;
constexpr std::size_t mapped_bytes = std::size_t{80} << 30;

void set_poisoned([[maybe_unused]] std::byte* first, [[maybe_unused]] std::size_t bytes,
                  [[maybe_unused]] bool poisoned) {
#if EMBER_ADDRESS_SANITIZER
  (poisoned ? __asan_poison_memory_region : __asan_unpoison_memory_region)(first, bytes);
#endif
}

class Arena {
 public:
  Arena() {
    void* mapping =
        mmap(nullptr, mapped_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED) throw std::bad_alloc();
    base_ = static_cast<std::byte*>(mapping);
    madvise(base_, mapped_bytes, MADV_HUGEPAGE);  // mprotect takes a step for each page
  }

  void open() {
    if (++openings_ == 1) mprotect(base_, mapped_bytes, PROT_READ | PROT_WRITE);
  }
  void close() {
    if (--openings_ == 0) mprotect(base_, mapped_bytes, PROT_NONE);
  }

  [[nodiscard]] bool holds(const void* address) const {
    return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(base_) <
           mapped_bytes;
  }

  /// The first gap that is wide enough.
  void* allocate(std::size_t bytes) {
    if (bytes > memory_bytes()) return nullptr;
    std::size_t start = alignment;
    for (const auto& [first, block] : blocks.all()) {
      const std::size_t offset = first - reinterpret_cast<std::uintptr_t>(base_);
      if (start + bytes + alignment <= offset) break;
      start = (offset + block.bytes + 2 * alignment - 1) / alignment * alignment;
    }
    if (start + bytes + alignment > memory_bytes()) return nullptr;
    blocks.add(base_ + start, bytes);
    set_poisoned(base_ + start - alignment, bytes + 2 * alignment, true);
    set_poisoned(base_ + start, bytes, false);
    return base_ + start;
  }

  Blocks blocks;

 private:
  std::byte* base_ = nullptr;
  int openings_ = 0;
};

std::array<Arena, device_count>& arenas() {
  static auto& all = *new std::array<Arena, device_count>;
  return all;
}

}  // namespace

void Blocks::add(void* first, std::size_t bytes) {
  blocks_[reinterpret_cast<std::uintptr_t>(first)] = {static_cast<std::byte*>(first), bytes,
                                                      ++serials_};
}

void Blocks::remove(const void* first) { blocks_.erase(reinterpret_cast<std::uintptr_t>(first)); }

Block Blocks::find(const void* first, std::size_t bytes) const {
  const auto address = reinterpret_cast<std::uintptr_t>(first);
  auto found = blocks_.upper_bound(address);
  if (found == blocks_.begin()) return {};
  --found;
  const std::size_t size = found->second.bytes;
  return bytes <= size && address - found->first <= size - bytes ? found->second : Block();
}

std::recursive_mutex& machine_mutex() {
  static auto& mutex = *new std::recursive_mutex;
  return mutex;
}

OnDevice::OnDevice(cudaStream_t stream) : OnDevice((drain(stream), device_of(stream))) {}

OnDevice::OnDevice(int device) : device_(device) {
  machine_mutex().lock();
  arenas()[device].open();
}

OnDevice::~OnDevice() {
  arenas()[device_].close();
  machine_mutex().unlock();
}

std::size_t memory_bytes() {
  return stream_mode() == StreamMode::dropped ? mapped_bytes : std::size_t{4} << 30;
}

int owner_of(const void* address) {
  for (int device = 0; device < device_count; ++device) {
    if (arenas()[device].holds(address)) return device;
  }
  return -1;
}

void* allocate(int device, std::size_t bytes) {
  const std::lock_guard lock(machine_mutex());
  return arenas()[device].allocate(bytes);
}

void scramble(const Block& block) {
  if (stream_mode() == StreamMode::dropped) return;
  const OnDevice on_device(owner_of(block.first));
  std::memset(block.first, 0xFF, std::min(block.bytes, std::size_t{1} << 20));
}

void release(const Block& block) {
  const std::lock_guard lock(machine_mutex());
  set_poisoned(block.first, block.bytes, false);
  scramble(block);
  set_poisoned(block.first, block.bytes, true);
  arenas()[owner_of(block.first)].blocks.remove(block.first);
}

Block find_block(int device, const void* first, std::size_t bytes) {
  const std::lock_guard lock(machine_mutex());
  return arenas()[device].blocks.find(first, bytes);
}

void unpoison_blocks() {
#if EMBER_ADDRESS_SANITIZER
  for (const Arena& arena : arenas()) {
    for (const auto& [address, block] : arena.blocks.all()) {
      // The Allocator poisons a block from some byte to its end.
      if (__asan_address_is_poisoned(block.first + block.bytes - 1) != 0)
        set_poisoned(block.first, block.bytes, false);
    }
  }
#endif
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
