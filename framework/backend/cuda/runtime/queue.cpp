#include "framework/backend/cuda/runtime/queue.hpp"

#include <algorithm>
#include <cstring>

#include "framework/core/fail.hpp"

namespace ember::detail::cuda {
namespace {

cudaEvent_t new_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreate");
  return event;
}

}  // namespace

void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // reported here, it must not be blamed on a later call as well
  fail("CUDA: {} failed: {}", call, cudaGetErrorString(status));
}

void refuse_dtype(const char* kernel, DType dtype) {
  fail("{}: there is no CUDA kernel for {}", kernel, dtype);
}

DeviceScope::DeviceScope(Device device) : own_(device.index()) {
  check(cudaGetDevice(&outer_), "cudaGetDevice");
  if (outer_ != own_) check(cudaSetDevice(own_), "cudaSetDevice");
}

DeviceScope::~DeviceScope() {
  // A failure that stayed pending would be blamed on the next kernel.
  if (outer_ != own_ && cudaSetDevice(outer_) != cudaSuccess) cudaGetLastError();
}

Queue::Queue(Device device) : device_(device) {
  const DeviceScope scope(device);
  // A blocking stream, so that a program's own work on the default stream stays in order with it.
  check(cudaStreamCreate(&stream_), "cudaStreamCreate");

  // What the Allocator gives up leaves this pool at the next wait, so there is only one cache.
  cudaMemPoolProps pool = {};
  pool.allocType = cudaMemAllocationTypePinned;
  pool.location = {cudaMemLocationTypeDevice, device.index()};
  check(cudaMemPoolCreate(&pool_, &pool), "cudaMemPoolCreate");

  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  total_memory_ = static_cast<std::int64_t>(total);

  void* pinned = nullptr;
  check(cudaMallocHost(&pinned, segment_count * segment_bytes), "cudaMallocHost");
  staging_ = static_cast<std::byte*>(pinned);
  progress_ = new_event();
  std::ranges::generate(drained_, new_event);
}

void Queue::wait() {
  const DeviceScope scope(device_);
  check(cudaStreamSynchronize(stream_), "a queued kernel");
}

void* Queue::acquire(std::size_t bytes) {
  const DeviceScope scope(device_);
  void* block = nullptr;
  const cudaError_t status = cudaMallocFromPoolAsync(&block, bytes, pool_, stream_);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return nullptr;
  }
  check(status, "cudaMallocFromPoolAsync");
  return block;
}

void Queue::release(void* block) noexcept {
  // It fails only once the context is lost or the program is exiting, and the memory with it.
  if (cudaFreeAsync(block, stream_) != cudaSuccess) cudaGetLastError();
}

void Queue::set_bytes(void* to, int byte, std::size_t bytes) {
  if (bytes == 0) return;
  const DeviceScope scope(device_);
  check(cudaMemsetAsync(to, byte, bytes, stream_), "cudaMemsetAsync");
}

void Queue::copy(const void* from, void* to, std::size_t bytes) {
  if (bytes == 0) return;
  const DeviceScope scope(device_);
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream_), "cudaMemcpyAsync");
}

void Queue::follow(Queue& other) {
  {
    const DeviceScope scope(other.device_);
    check(cudaEventRecord(other.progress_, other.stream_), "cudaEventRecord");
  }
  const DeviceScope scope(device_);
  check(cudaStreamWaitEvent(stream_, other.progress_, 0), "cudaStreamWaitEvent");
}

void Queue::copy_from(Queue& other, const void* from, void* to, std::size_t bytes) {
  if (bytes == 0) return;
  follow(other);
  const DeviceScope scope(device_);
  check(cudaMemcpyPeerAsync(to, device_.index(), from, other.device_.index(), bytes, stream_),
        "cudaMemcpyPeerAsync");
  other.follow(*this);  // or it could overwrite the source too early
}

std::byte* Queue::stage(std::size_t bytes) {
  if (staged_ + bytes > segment_bytes) {
    check(cudaEventRecord(drained_[segment_], stream_), "cudaEventRecord");
    segment_ = (segment_ + 1) % segment_count;
    staged_ = 0;
    check(cudaEventSynchronize(drained_[segment_]), "a queued kernel");
  }
  std::byte* const room = staging_ + segment_ * segment_bytes + staged_;
  staged_ += (bytes + 63) / 64 * 64;
  return room;
}

void Queue::upload(const void* host, void* to, std::size_t bytes) {
  const DeviceScope scope(device_);
  const std::lock_guard lock(staging_mutex_);
  for (std::size_t done = 0; done < bytes; done += segment_bytes) {
    const std::size_t part = std::min(segment_bytes, bytes - done);
    std::byte* const pinned = stage(part);
    std::memcpy(pinned, static_cast<const std::byte*>(host) + done, part);
    check(cudaMemcpyAsync(static_cast<std::byte*>(to) + done, pinned, part, cudaMemcpyHostToDevice,
                          stream_),
          "cudaMemcpyAsync");
  }
}

void Queue::download(const void* from, void* host, std::size_t bytes) {
  const DeviceScope scope(device_);
  const std::lock_guard lock(staging_mutex_);
  const auto part_at = [&](std::size_t start) { return std::min(segment_bytes, bytes - start); };
  const auto request = [&](std::size_t start) -> const std::byte* {
    if (start >= bytes) return nullptr;
    std::byte* const pinned = stage(part_at(start));
    check(cudaMemcpyAsync(pinned, static_cast<const std::byte*>(from) + start, part_at(start),
                          cudaMemcpyDeviceToHost, stream_),
          "cudaMemcpyAsync");
    return pinned;
  };
  const std::byte* next = request(0);
  for (std::size_t done = 0; done < bytes; done += segment_bytes) {
    wait();
    const std::byte* const arrived = next;
    next = request(done + segment_bytes);
    std::memcpy(static_cast<std::byte*>(host) + done, arrived, part_at(done));
  }
}

}  // namespace ember::detail::cuda
