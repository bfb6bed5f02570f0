// The CUDA runtime's calls that allocate, fill and copy memory.

#include <cstring>
#include <stdexcept>
#include <string>

#include "tests/emulator/streams.hpp"

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

struct CUmemPoolHandle_st {
  int device;
};

namespace emulator {
namespace {

constexpr int host = -1;

Blocks& pinned_blocks() {
  static Blocks& blocks = *new Blocks;
  return blocks;
}

/// Memory that a task will use, which must by then still be the same allocation.
class Range {
 public:
  Range(int device, const void* first, std::size_t bytes)
      : device_(device), first_(first), bytes_(bytes), block_(find()) {}

  [[nodiscard]] bool is_pageable() const {
    return device_ == host && owner_of(first_) == host &&
           pinned_blocks().find(first_, 1).first == nullptr;
  }
  [[nodiscard]] bool is_valid() const { return block_.first != nullptr || is_pageable(); }
  [[nodiscard]] const Block& block() const { return block_; }

  void require_alive() const {
    if (block_.first != nullptr && find() != block_)
      throw std::runtime_error("queued work uses memory that has been freed");
  }

 private:
  [[nodiscard]] Block find() const {
    return device_ == host ? pinned_blocks().find(first_, bytes_)
                           : find_block(device_, first_, bytes_);
  }

  int device_;
  const void* first_;
  std::size_t bytes_;
  Block block_;
};

/// Small transfers are never dropped, since they set and read the words that report errors.
bool is_dropped(std::size_t bytes) { return stream_mode() == StreamMode::dropped && bytes > 4096; }

Counts cost_of_copy(int to_device, int from_device, std::size_t bytes) {
  const auto size = static_cast<std::int64_t>(bytes);
  if (from_device == host) return {.uploads = 1, .uploaded_bytes = size};
  if (to_device == host) return {.downloads = 1, .downloaded_bytes = size};
  return {.launches = 1};
}

cudaError_t queue_copy(void* to, int to_device, const void* from, int from_device,
                       std::size_t bytes, cudaStream_t stream) {
  auto lock = enter();
  if (bytes == 0) return cudaSuccess;
  const Range target(to_device, to, bytes);
  const Range source(from_device, from, bytes);
  if (!target.is_valid() || !source.is_valid())
    return refuse(cudaErrorInvalidValue, "a copy reaches outside the memory that it names");
  if (const auto& capture = stream_for(stream).capture;
      capture && (target.is_pageable() || source.is_pageable())) {
    return break_capture(*capture, cudaErrorStreamCaptureUnsupported,
                         "a copy of pageable memory was captured");
  }

  // Pageable memory is read before the call returns, and pinned memory when the copy runs.
  std::string staged;
  if (source.is_pageable() && !is_dropped(bytes))
    staged.assign(static_cast<const char*>(from), bytes);
  const cudaError_t status = queue_task(
      stream, cost_of_copy(to_device, from_device, bytes), [=, staged = std::move(staged)] {
        target.require_alive();
        source.require_alive();
        const OnDevice reading(from_device == host ? to_device : from_device);
        const OnDevice writing(to_device == host ? from_device : to_device);
        if (!is_dropped(bytes)) {
          std::memcpy(to, staged.empty() ? from : staged.data(), bytes);
        } else if (to_device == host) {
          std::memset(to, 0, bytes);
        }
        return true;
      });
  if (status != cudaSuccess || !target.is_pageable()) return status;
  lock.unlock();
  return cudaStreamSynchronize(stream);
}

cudaError_t check_uncaptured(cudaStream_t stream) {
  const auto& capture = stream_for(stream).capture;
  if (!capture) return cudaSuccess;
  return break_capture(*capture, cudaErrorStreamCaptureUnsupported,
                       "memory that a graph owns is not emulated");
}

}  // namespace
}  // namespace emulator

using namespace emulator;

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  use_current_device();
  *free = *total = memory_bytes();
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** block, std::size_t bytes, unsigned /*flags*/) {
  const auto lock = enter();
  *block = new std::byte[bytes];
  pinned_blocks().add(*block, bytes);
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** block, std::size_t bytes) {
  return cudaHostAlloc(block, bytes, cudaHostAllocDefault);
}

// The documentation promises no wait for the copies that still use the block.
cudaError_t cudaFreeHost(void* block) {
  const auto lock = enter();
  if (pinned_blocks().find(block, 0).first != block)
    return refuse(cudaErrorInvalidValue, "freeing what is no pinned block");
  pinned_blocks().remove(block);
  delete[] static_cast<std::byte*>(block);
  return cudaSuccess;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  use_current_device();
  if (properties->allocType != cudaMemAllocationTypePinned ||
      properties->location.type != cudaMemLocationTypeDevice)
    return refuse(cudaErrorInvalidValue, "a pool must be pinned on a device");
  *pool = new CUmemPoolHandle_st{properties->location.id};
  return cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void** first, std::size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t stream) {
  auto lock = enter();
  if (const cudaError_t status = check_uncaptured(stream)) return status;
  *first = allocate(pool->device, bytes);
  if (*first == nullptr) {  // a real pool reuses what the stream is yet to free
    lock.unlock();
    drain(stream);
    lock.lock();
    *first = allocate(pool->device, bytes);
  }
  if (*first == nullptr) return set_last_error(cudaErrorMemoryAllocation);
  // This spoils what another stream has written there without waiting for the allocation.
  return queue_task(stream, {}, [range = Range(pool->device, *first, bytes)] {
    range.require_alive();
    return scramble(range.block()), true;
  });
}

cudaError_t cudaFreeAsync(void* first, cudaStream_t stream) {
  const auto lock = enter();
  if (const cudaError_t status = check_uncaptured(stream)) return status;
  const Range range(owner_of(first), first, 0);
  if (owner_of(first) == host || range.block().first != first)
    return refuse(cudaErrorInvalidValue, "freeing what is no block");
  return queue_task(stream, {}, [range] {
    range.require_alive();
    return release(range.block()), true;
  });
}

cudaError_t cudaMemsetAsync(void* to, int byte, std::size_t bytes, cudaStream_t stream) {
  const auto lock = enter();
  const Range target(device_of(stream), to, bytes);
  if (!target.is_valid())
    return refuse(cudaErrorInvalidValue, "a memset reaches outside its block");
  return queue_task(stream, {.launches = 1}, [=] {
    target.require_alive();
    if (!is_dropped(bytes)) std::memset(to, byte, bytes);
    return true;
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const int device = device_of(stream);
  return queue_copy(to, kind == cudaMemcpyDeviceToHost ? host : device, from,
                    kind == cudaMemcpyHostToDevice ? host : device, bytes, stream);
}

cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device,
                                std::size_t bytes, cudaStream_t stream) {
  if (const auto& capture = stream_for(stream).capture) {
    return break_capture(*capture, cudaErrorStreamCaptureUnsupported,
                         "a copy between devices was captured");
  }
  return queue_copy(to, to_device, from, from_device, bytes, stream);
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
