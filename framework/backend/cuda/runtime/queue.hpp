#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <optional>

#include "framework/backend/cuda/runtime/staging.hpp"
#include "framework/core/device.hpp"
#include "framework/core/dtype.hpp"
#include "framework/core/function_ref.hpp"

struct CUctx_st;

namespace ember::detail::cuda {

/// Throws an `Error` that names `call`, unless it succeeded.
void check(cudaError_t status, const char* call);

/// For kernel sources, which cannot include core/fail.hpp: nvcc does not compile fmt.
[[noreturn]] void refuse_dtype(const char* kernel, DType dtype);

[[nodiscard]] bool has_happened(cudaEvent_t event);

// These are for the current device.
[[nodiscard]] cudaEvent_t new_event();
/// One that keeps no order with the default stream.
[[nodiscard]] cudaStream_t new_side_stream();
/// Null when there is no memory.
[[nodiscard]] void* allocate_from(cudaMemPool_t pool, std::size_t bytes, cudaStream_t stream);

/// Makes a device this thread's current one, and afterwards restores the program's choice.
class [[nodiscard]] DeviceScope {
 public:
  explicit DeviceScope(Device device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  bool has_switched_ = false;
  CUctx_st* outer_ = nullptr;
};

/// A device's one stream, which all threads share. Everything is stream-ordered, so memory can be
/// freed and reused while the kernels that read it are still waiting.
class Queue {
 public:
  explicit Queue(Device device);

  [[nodiscard]] Device device() const { return device_; }
  /// For a thread that is capturing a graph, that is the `capture_stream`.
  [[nodiscard]] cudaStream_t stream() const;
  [[nodiscard]] cudaStream_t capture_stream() const { return capture_stream_; }
  [[nodiscard]] std::int64_t total_memory() const { return total_memory_; }

  /// Waits for all that is queued.
  void wait();
  /// Makes a call on this device where no error can be reported. It fails only once the context is
  /// lost or the program is exiting.
  void clean_up(FunctionRef<cudaError_t()> call) const noexcept;

  /// Null when there is no memory. Kernels get theirs from `Tensor::empty`, which caches it.
  [[nodiscard]] void* acquire(std::size_t bytes);
  void release(void* block) noexcept;

  void set_bytes(void* to, int byte, std::size_t bytes);
  void copy(const void* from, void* to, std::size_t bytes);
  /// From another device, in the order of both queues.
  void copy_from(Queue& other, const void* from, void* to, std::size_t bytes);
  /// The host's memory may be reused as soon as this returns.
  void upload(const void* host, void* to, std::size_t bytes);
  /// Waits for the data.
  void download(const void* from, void* host, std::size_t bytes);

  template <class T>
  [[nodiscard]] T read(const T* from) {
    T value;
    download(from, &value, sizeof value);
    return value;
  }

 private:
  /// For what a graph cannot hold.
  void check_not_capturing(const char* what) const;
  void follow(Queue& other);

  Device device_;
  cudaStream_t stream_ = nullptr;
  cudaStream_t capture_stream_ = nullptr;
  cudaMemPool_t pool_ = nullptr;
  cudaEvent_t progress_ = nullptr;  ///< for other queues to wait for
  std::int64_t total_memory_ = 0;
  std::optional<Staging> staging_;
};

[[nodiscard]] Queue& queue_for(Device device);

}  // namespace ember::detail::cuda
