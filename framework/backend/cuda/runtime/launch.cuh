#pragma once

// Launching kernels. There is no `<<<>>>` in this back end, so g++ can compile the same sources
// against the emulator in tests/.

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "framework/backend/cuda/runtime/queue.hpp"
#include "framework/core/shape.hpp"

namespace ember::detail::cuda {

inline constexpr int warp_size = 32;
inline constexpr unsigned full_warp_mask = 0xFFFFFFFF;
inline constexpr int default_block_size = 256;

struct Grid {
  dim3 blocks;
  dim3 threads;
  std::size_t shared_bytes = 0;  ///< for `dynamic_shared`; at most 48 KiB
};

/// As many blocks as a grid can hold. A kernel that may be given more work than that loops.
inline unsigned block_count(std::int64_t wanted) {
  return static_cast<unsigned>(std::min<std::int64_t>(wanted, INT32_MAX));
}

/// A thread for each of `count` items, in whole warps.
inline Grid grid_for(std::int64_t count, int block = default_block_size) {
  const std::int64_t warps =
      std::clamp<std::int64_t>(ceil_div(count, warp_size), 1, block / warp_size);
  return {block_count(ceil_div(count, block)), static_cast<unsigned>(warps * warp_size)};
}

/// Queues a kernel. An empty grid does nothing.
template <class... Parameters, class... Arguments>
void launch(Queue& queue, void (*kernel)(Parameters...), const Grid& grid,
            Arguments&&... arguments) {
  if (grid.blocks.x == 0 || grid.blocks.y == 0 || grid.blocks.z == 0) return;
  const DeviceScope scope(queue.device());
  const cudaLaunchConfig_t config{grid.blocks,    grid.threads, grid.shared_bytes,
                                  queue.stream(), nullptr,      0};
  check(cudaLaunchKernelEx(&config, kernel, std::forward<Arguments>(arguments)...),
        "launching a kernel");
}

/// This thread's number along x in the whole grid, and how many there are.
__device__ inline std::int64_t thread_index() {
  return std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}
__device__ inline std::int64_t thread_count() { return std::int64_t{gridDim.x} * blockDim.x; }

/// The block's `Grid::shared_bytes`, aligned to 16.
template <class T>
__device__ T* dynamic_shared() {
#ifdef EMBER_EMULATED
  return static_cast<T*>(emulator::dynamic_shared());
#else
  extern __shared__ __align__(16) unsigned char shared_bytes[];
  return reinterpret_cast<T*>(shared_bytes);
#endif
}

template <class Body>
__global__ void for_each_kernel(std::int64_t count, const __grid_constant__ Body body) {
  for (std::int64_t i = thread_index(); i < count; i += thread_count()) body(i);
}

/// Runs `body(i)` on the device for every i below `count`.
template <class Body>
void for_each(Queue& queue, std::int64_t count, const Body& body) {
  launch(queue, for_each_kernel<Body>, grid_for(count), count, body);
}

}  // namespace ember::detail::cuda
