// Finds the GPUs, and sets each up on first use. Nothing here is ever destroyed, since CUDA may not
// be called once main has returned.

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <utility>

#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/runtime/graph.hpp"
#include "framework/backend/runtime/gpu_backend.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/memory/allocator.hpp"
#include "framework/core/system/gpu_driver.hpp"

namespace ember::detail {
namespace {

constexpr int max_gpus = 64;

struct Gpu {
  Gpu(Device device, MemorySource memory)
      : queue(device), allocator(memory, queue.total_memory() / 8 * 7), backend(queue) {}

  cuda::Queue queue;
  Allocator allocator;
  cuda::CudaBackend backend;
};

constinit std::array<std::atomic<Gpu*>, max_gpus> gpus = {};

template <std::size_t... index>
MemorySource memory_of(Device device, std::index_sequence<index...> /*all*/) {
  struct Of {
    static cuda::Queue& queue(std::size_t gpu) { return gpus[gpu].load()->queue; }
  };
  static constexpr MemorySource sources[] = {
      {[](std::size_t bytes) { return Of::queue(index).acquire(bytes); },
       [](void* block, std::size_t /*bytes*/) { Of::queue(index).release(block); }}...};
  return sources[device.index()];
}

Gpu& gpu_for(Device device) {
  std::atomic<Gpu*>& gpu = gpus[device.index()];
  if (gpu == nullptr) {
    static constinit std::mutex mutex;
    const std::lock_guard lock(mutex);
    if (gpu == nullptr)
      gpu = new Gpu(device, memory_of(device, std::make_index_sequence<max_gpus>()));
  }
  return *gpu;
}

GpuInventory enumerate_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return {std::min(count, max_gpus)};
  if (status == cudaSuccess || status == cudaErrorNoDevice) return {0, "there is no CUDA device"};
  if (status == cudaErrorInsufficientDriver) {
    return {0, fmt::format("there is no NVIDIA driver, or it is too old for CUDA {}",
                           CUDART_VERSION / 1000)};
  }
  return {0, fmt::format("CUDA does not start: {}", cudaGetErrorString(status))};
}

}  // namespace

const GpuInventory& gpu_inventory() {
  static const auto& census = *new GpuInventory(enumerate_gpus());
  return census;
}

cuda::Queue& cuda::queue_for(Device device) { return gpu_for(device).queue; }
Allocator& gpu_allocator(Device device) {
  return cuda::is_capturing(device) ? cuda::capture_allocator() : gpu_for(device).allocator;
}
Backend& gpu_backend(Device device) { return gpu_for(device).backend; }

void wait_for_gpu(Device device) { gpu_for(device).queue.wait(); }

void wait_for_used_gpus() noexcept {
  for (const Gpu* gpu : gpus) {
    if (gpu != nullptr)
      gpu->queue.clean_up([&] { return cudaStreamSynchronize(gpu->queue.stream()); });
  }
}

}  // namespace ember::detail
