#include "framework/core/tensor/storage.hpp"

#include <atomic>
#include <new>

#include "framework/core/capture/listener.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/memory/allocator.hpp"
#include "framework/core/memory/small_blocks.hpp"

namespace ember::detail {
namespace {

// Small host data follows its header in one small block.
constexpr std::size_t header_bytes = block_alignment;
static_assert(sizeof(Storage) <= header_bytes);

/// Follows the header of a GPU's storage.
struct Knowledge {
  KnownValues values = {};
  std::atomic<bool> holds = false;  // threads may write to separate parts of a storage
  std::atomic<bool> sees_all_writes = false;
};

Knowledge& knowledge_of(const Storage& storage) {
  auto* const header = reinterpret_cast<std::byte*>(const_cast<Storage*>(&storage));
  return *std::launder(reinterpret_cast<Knowledge*>(header + header_bytes));
}

std::size_t block_bytes_on(Device device) {
  return header_bytes + (device.is_cpu() ? 0 : sizeof(Knowledge));
}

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
  Ref<Storage> storage = stand_in(bytes, device);
  storage->data_ = static_cast<std::byte*>(allocator.allocate(size));
  storage->origin_ = Origin::allocator;
  return storage;
}

Ref<Storage> Storage::borrow(void* data, std::int64_t bytes, Device device,
                             Ref<ExternalOwner> external_owner) {
  auto* const block = static_cast<std::byte*>(allocate_small(block_bytes_on(device)));
  auto* const storage = new (block) Storage(data, bytes, device, Origin::borrowed);
  if (device.is_cuda()) new (block + header_bytes) Knowledge;
  storage->external_owner_ = std::move(external_owner);
  return announced(storage);
}

Ref<Storage> Storage::stand_in(std::int64_t bytes, Device device) {
  Ref<Storage> storage = borrow(nullptr, bytes, device, {});
  if (device.is_cuda()) knowledge_of(*storage).sees_all_writes = true;
  return storage;
}

const KnownValues* Storage::known_values() const {
  if (device_.is_cpu()) return nullptr;
  const Knowledge& knowledge = knowledge_of(*this);
  return knowledge.holds && knowledge.sees_all_writes ? &knowledge.values : nullptr;
}

void Storage::set_known_values(const KnownValues& values) {
  if (device_.is_cpu()) return;
  knowledge_of(*this).values = values;
  knowledge_of(*this).holds = true;
}

void Storage::forget_values() noexcept {
  if (device_.is_cuda()) knowledge_of(*this).holds.store(false, std::memory_order_relaxed);
}

void Storage::lend() {
  if (device_.is_cuda()) knowledge_of(*this).sees_all_writes = false;
}

void Storage::refuse_sealed() {
  fail(
      "indexing: x[ids] and x[mask] are copies, so this write would not reach x; assign to the "
      "selection itself, or keep the copy in a Variable first");
}

void Storage::destroy(Storage* storage) {
  if (capture_listener != nullptr) capture_listener->on_destroyed(*storage);
  const auto size = static_cast<std::size_t>(storage->bytes_);
  std::size_t block_bytes = block_bytes_on(storage->device_);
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
