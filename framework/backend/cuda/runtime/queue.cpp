#include "framework/backend/cuda/runtime/queue.hpp"

#include "framework/backend/cuda/runtime/graph.hpp"
#include "framework/backend/cuda/runtime/spoilage.hpp"
#include "framework/core/fail.hpp"

namespace ember::detail::cuda {

void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // reported here, it must not be blamed on a later call as well
  fail("CUDA: {} failed: {}", call, cudaGetErrorString(status));
}

void refuse_dtype(const char* kernel, DType dtype) {
  fail("{}: there is no CUDA kernel for {}", kernel, dtype);
}

bool has_happened(cudaEvent_t event) {
  const cudaError_t status = cudaEventQuery(event);
  if (status == cudaErrorNotReady) {
    cudaGetLastError();
    return false;
  }
  check(status, "a queued kernel");
  return true;
}

cudaEvent_t new_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreate");
  return event;
}

cudaStream_t new_side_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreate");
  return stream;
}

void* allocate_from(cudaMemPool_t pool, std::size_t bytes, cudaStream_t stream) {
  void* block = nullptr;
  const cudaError_t status = cudaMallocFromPoolAsync(&block, bytes, pool, stream);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return nullptr;
  }
  check(status, "cudaMallocFromPoolAsync");
  return block;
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

  capture_stream_ = new_side_stream();
  progress_ = new_event();
  staging_.emplace(stream_, pool_);
}

cudaStream_t Queue::stream() const { return is_capturing(device_) ? capture_stream_ : stream_; }

void Queue::check_not_capturing(const char* what) const {
  if (is_capturing(device_)) fail("a kernel {}", what);
}

void Queue::wait() {
  check_not_capturing("waits for the GPU");
  const DeviceScope scope(device_);
  check(cudaStreamSynchronize(stream_), "a queued kernel");
  check_unspoiled(device_);
}

void Queue::clean_up(FunctionRef<cudaError_t()> call) const noexcept {
  try {
    const DeviceScope scope(device_);
    check(call(), "cleaning up");
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next call reports it
  }
}

void* Queue::acquire(std::size_t bytes) {
  const DeviceScope scope(device_);
  return allocate_from(pool_, bytes, stream_);
}

void Queue::release(void* block) noexcept {
  clean_up([&] { return cudaFreeAsync(block, stream_); });
}

void Queue::set_bytes(void* to, int byte, std::size_t bytes) {
  if (bytes == 0) return;
  const DeviceScope scope(device_);
  check(cudaMemsetAsync(to, byte, bytes, stream()), "cudaMemsetAsync");
}

void Queue::copy(const void* from, void* to, std::size_t bytes) {
  if (bytes == 0) return;
  const DeviceScope scope(device_);
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream()), "cudaMemcpyAsync");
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
  check_not_capturing("copies between GPUs");
  follow(other);
  const DeviceScope scope(device_);
  check(cudaMemcpyPeerAsync(to, device_.index(), from, other.device_.index(), bytes, stream_),
        "cudaMemcpyPeerAsync");
  other.follow(*this);  // or it could overwrite the source too early
}

void Queue::upload(const void* host, void* to, std::size_t bytes) {
  check_not_capturing("uploads data");
  const DeviceScope scope(device_);
  staging_->upload(static_cast<const std::byte*>(host), static_cast<std::byte*>(to), bytes);
}

void Queue::download(const void* from, void* host, std::size_t bytes) {
  check_not_capturing("waits for the GPU");
  const DeviceScope scope(device_);
  staging_->download(static_cast<const std::byte*>(from), static_cast<std::byte*>(host), bytes);
  check_unspoiled(device_);
}

}  // namespace ember::detail::cuda
