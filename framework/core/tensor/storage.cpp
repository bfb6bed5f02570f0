#include "framework/core/tensor/storage.hpp"

#include <new>

#include "framework/core/capture.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/memory/allocator.hpp"
#include "framework/core/memory/small_blocks.hpp"

namespace ember::detail {
namespace {

// Small host data follows its header in one small block.
constexpr std::size_t header_bytes = block_alignment;
static_assert(sizeof(Storage) <= header_bytes);

Ref<Storage> announced(Storage* created) {
  Ref<Storage> storage = Ref<Storage>::adopt(created);
  if (capture_listener != nullptr) capture_listener->on_created(*storage);
  return storage;
}

}  // namespace

Ref<Storage> Storage::allocate(std::int64_t bytes, Device device) {
  const auto size = static_cast<std::size_t>(bytes);
  Allocator& allocator = allocator_for(device);
  if (device.is_cpu() && size <= largest_small_block - header_bytes) {
    auto* block = static_cast<std::byte*>(allocate_small(header_bytes + size));
    allocator.count(bytes);
    return announced(new (block) Storage(block + header_bytes, bytes, device, Origin::embedded));
  }
  Ref<Storage> storage = borrow(nullptr, bytes, device, {});
  storage->data_ = static_cast<std::byte*>(allocator.allocate(size));
  storage->origin_ = Origin::allocator;
  return storage;
}

Ref<Storage> Storage::borrow(void* data, std::int64_t bytes, Device device,
                             Ref<ExternalOwner> external_owner) {
  auto* storage = new (allocate_small(header_bytes)) Storage(data, bytes, device, Origin::borrowed);
  storage->external_owner_ = std::move(external_owner);
  return announced(storage);
}

void Storage::refuse_sealed() {
  fail(
      "indexing: x[ids] and x[mask] are copies, so this write would not reach x; assign to the "
      "selection itself, or keep the copy in a Variable first");
}

void Storage::destroy(Storage* storage) {
  if (capture_listener != nullptr) capture_listener->on_destroyed(*storage);
  const auto size = static_cast<std::size_t>(storage->bytes_);
  std::size_t block_bytes = header_bytes;
  if (storage->origin_ == Origin::embedded) {
    allocator_for(storage->device_).count(-storage->bytes_);
    block_bytes += size;
  } else if (storage->origin_ == Origin::allocator) {
    allocator_for(storage->device_).release(storage->data_, size);
  }
  storage->~Storage();
  release_small(storage, block_bytes);
}

}  // namespace ember::detail
