#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>

namespace emulator {

struct Block {
  std::byte* first = nullptr;  ///< null for no block
  std::size_t bytes = 0;
  std::uint64_t serial = 0;  ///< tells it from a later block in the same place

  bool operator==(const Block&) const = default;
};

/// The allocations in one kind of memory.
class Blocks {
 public:
  void add(void* first, std::size_t bytes);
  void remove(const void* first);
  /// The block within which the whole range lies.
  [[nodiscard]] Block find(const void* first, std::size_t bytes) const;
  [[nodiscard]] const std::map<std::uintptr_t, Block>& all() const { return blocks_; }

 private:
  std::map<std::uintptr_t, Block> blocks_;
  std::uint64_t serials_ = 0;
};

/// Guards all that the emulator's threads share. It is held while work runs.
[[nodiscard]] std::recursive_mutex& machine_mutex();

/// Of each device.
[[nodiscard]] std::size_t memory_bytes();

/// Null when the device is full.
[[nodiscard]] void* allocate(int device, std::size_t bytes);
/// Makes the start of a device's block read as NaN.
void scramble(const Block& block);
void release(const Block& block);

[[nodiscard]] Block find_block(int device, const void* first, std::size_t bytes);
[[nodiscard]] inline bool is_allocated(int device, const void* first, std::size_t bytes) {
  return find_block(device, first, bytes).first != nullptr;
}

/// Undoes the Allocator's poisoning, which follows the host's order, for work that runs late. If
/// other threads free memory meanwhile, AddressSanitizer needs `allow_user_poisoning=0`.
void unpoison_blocks();

}  // namespace emulator
