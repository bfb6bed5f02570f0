#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include "framework/core/device.hpp"
#include "framework/core/dtype.hpp"

namespace ember::detail::cuda {

/// Throws an `Error` that names `call`, unless it succeeded.
void check(cudaError_t status, const char* call);

/// For kernel sources, which cannot include core/fail.hpp: nvcc does not compile fmt.
[[noreturn]] void refuse_dtype(const char* kernel, DType dtype);

/// Makes a device this thread's current one, and afterwards restores the program's choice.
class [[nodiscard]] DeviceScope {
 public:
  explicit DeviceScope(Device device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  int own_;
  int outer_ = 0;
};

/// A device's one stream, which all threads share. Everything is stream-ordered, so memory can be
/// freed and reused while the kernels that read it are still waiting.
class Queue {
 public:
  explicit Queue(Device device);

  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] cudaStream_t stream() const { return stream_; }
  [[nodiscard]] std::int64_t total_memory() const { return total_memory_; }

  /// Waits for all that is queued.
  void wait();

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
  /// Transfers pass through a ring of pinned segments, so the host can fill one while the device
  /// drains the others.
  static constexpr std::size_t segment_bytes = std::size_t{2} << 20;
  static constexpr std::size_t segment_count = 4;

  [[nodiscard]] std::byte* stage(std::size_t bytes);
  void follow(Queue& other);

  Device device_;
  cudaStream_t stream_ = nullptr;
  cudaMemPool_t pool_ = nullptr;
  cudaEvent_t progress_ = nullptr;  ///< for other queues to wait for
  std::int64_t total_memory_ = 0;

  std::mutex staging_mutex_;
  std::byte* staging_ = nullptr;
  std::array<cudaEvent_t, segment_count> drained_ = {};
  std::size_t segment_ = 0;
  std::size_t staged_ = 0;  ///< bytes of that segment
};

[[nodiscard]] Queue& queue_for(Device device);

}  // namespace ember::detail::cuda
