#include "framework/core/storage.hpp"

#include <new>

#include "framework/core/allocator.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/pool.hpp"

namespace ember::detail {
namespace {

// Small host data follows its header in one pooled block.
constexpr std::size_t header_bytes = block_alignment;
static_assert(sizeof(Storage) <= header_bytes);

}  // namespace

Ref<Storage> Storage::allocate(std::int64_t bytes, Device device) {
  const auto size = static_cast<std::size_t>(bytes);
  Allocator& allocator = allocator_for(device);
  if (device.is_cpu() && size <= largest_pooled - header_bytes) {
    auto* block = static_cast<std::byte*>(pool_allocate(header_bytes + size));
    allocator.count(bytes);
    return Ref<Storage>::adopt(new (block)
                                   Storage(block + header_bytes, bytes, device, Origin::embedded));
  }
  Ref<Storage> storage = borrow(nullptr, bytes, device, {});
  storage->data_ = static_cast<std::byte*>(allocator.allocate(size));
  storage->origin_ = Origin::allocator;
  return storage;
}

Ref<Storage> Storage::borrow(void* data, std::int64_t bytes, Device device, Ref<Lender> lender) {
  auto* storage = new (pool_allocate(header_bytes)) Storage(data, bytes, device, Origin::borrowed);
  storage->lender_ = std::move(lender);
  return Ref<Storage>::adopt(storage);
}

void Storage::refuse_sealed() {
  fail(
      "indexing: x[ids] and x[mask] are copies, so this write would not reach x; assign to the "
      "selection itself, or keep the copy in a Variable first");
}

void Storage::destroy(Storage* storage) {
  const auto size = static_cast<std::size_t>(storage->bytes_);
  std::size_t block_bytes = header_bytes;
  if (storage->origin_ == Origin::embedded) {
    allocator_for(storage->device_).count(-storage->bytes_);
    block_bytes += size;
  } else if (storage->origin_ == Origin::allocator) {
    allocator_for(storage->device_).release(storage->data_, size);
  }
  storage->~Storage();
  pool_release(storage, block_bytes);
}

}  // namespace ember::detail
