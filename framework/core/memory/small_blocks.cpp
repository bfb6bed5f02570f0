#include "framework/core/memory/small_blocks.hpp"

#include <array>
#include <new>
#include <utility>

#include "framework/core/fail.hpp"
#include "framework/core/memory.hpp"
#include "framework/core/memory/sanitizers.hpp"

namespace ember::detail {
namespace {

// A recycled block would hide use after free from AddressSanitizer.
constexpr bool pooling = EMBER_ADDRESS_SANITIZER == 0;
constexpr std::size_t bytes_kept_per_thread = std::size_t{4} << 20;
constexpr std::align_val_t alignment{block_alignment};

struct FreeBlock {
  FreeBlock* next;
};

/// Trivially destructible, so that blocks can still be released while a thread's objects die.
struct FreeLists {
  std::array<FreeBlock*, largest_small_block / block_alignment + 1> by_lines{};
  std::size_t room = 0;
  bool opened = false;
};

constinit thread_local FreeLists lists;

struct ListCloser {
  ~ListCloser() {
    free_small_blocks();
    lists.room = 0;
  }
};

void open_lists() {
  [[maybe_unused]] thread_local const ListCloser closer;
  lists.opened = true;
  lists.room = bytes_kept_per_thread;
}

bool is_pooled(std::size_t bytes) { return pooling && bytes - 1 < largest_small_block; }
std::size_t lines_for(std::size_t bytes) { return (bytes + block_alignment - 1) / block_alignment; }

}  // namespace

void* allocate_small(std::size_t bytes) {
  if (is_pooled(bytes)) {
    const std::size_t lines = lines_for(bytes);
    bytes = lines * block_alignment;
    if (FreeBlock*& first = lists.by_lines[lines]; first != nullptr) {
      lists.room += bytes;
      return std::exchange(first, first->next);
    }
  }
  void* block = ::operator new(bytes, alignment, std::nothrow);
  if (block == nullptr) {
    empty_cache();
    block = ::operator new(bytes, alignment, std::nothrow);
  }
  if (block == nullptr) fail("out of memory: cannot allocate {} bytes", bytes);
  return block;
}

void release_small(void* block, std::size_t bytes) noexcept {
  if (is_pooled(bytes)) {
    if (!lists.opened) open_lists();
    const std::size_t lines = lines_for(bytes);
    if (lists.room >= lines * block_alignment) {
      lists.room -= lines * block_alignment;
      lists.by_lines[lines] = new (block) FreeBlock{lists.by_lines[lines]};
      return;
    }
  }
  ::operator delete(block, alignment);
}

void free_small_blocks() noexcept {
  for (std::size_t lines = 0; lines < lists.by_lines.size(); ++lines) {
    for (FreeBlock*& first = lists.by_lines[lines]; first != nullptr;) {
      ::operator delete(std::exchange(first, first->next), alignment);
      lists.room += lines * block_alignment;
    }
  }
}

}  // namespace ember::detail
