#pragma once

// Two pretended GPUs, on which the CUDA back end runs without hardware. runtime.cpp takes the place
// of the CUDA runtime, and device.hpp that of nvcc. Work is done at once, one call at a time.

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "framework/core/function_ref.hpp"

namespace emulator {

inline constexpr int device_count = 2;

/// A device's memory is closed to the host: touching it is a segmentation fault. While this lives,
/// the calling thread plays the stream's device, and that device's memory alone is open.
class [[nodiscard]] OnDevice {
 public:
  explicit OnDevice(cudaStream_t stream);
  explicit OnDevice(int device);
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice();

 private:
  int device_;
};

/// Queues one launch, during which `work` plays the stream's device. It may run much later, and in
/// a graph many times, so it must own all that it uses of the host's.
void enqueue(cudaStream_t stream, std::function<void()> work);

[[nodiscard]] int device_of(cudaStream_t stream);
/// The device whose memory holds `address`, or -1.
[[nodiscard]] int owner_of(const void* address);

/// Prints why a call is refused, and returns `status`, which `cudaGetLastError` then gives too.
cudaError_t refuse(cudaError_t status, const char* why);

/// The test double for a function of cuBLAS, cuDNN, cuSPARSE or NCCL, or null where the library's
/// own works without a GPU.
[[nodiscard]] void* find_stand_in(const char* name);

/// Whether blocks, warps and lanes take their turns from the last to the first. A missing barrier
/// often shows in one order only. The default is no, unless `EMBER_THREAD_ORDER` is "reversed".
void set_reversed(bool reversed);
[[nodiscard]] bool is_reversed();

/// What this thread has asked of the devices. The host waits for each download.
struct Counts {
  std::int64_t launches = 0;
  std::int64_t downloads = 0;
};
[[nodiscard]] Counts& counts();

/// Runs `thread` for every thread of a grid. It refuses what CUDA refuses or leaves undefined: a
/// grid out of bounds, a stream of another device, a divergent barrier, a shuffle from an absent
/// lane.
[[nodiscard]] cudaError_t run_grid(const cudaLaunchConfig_t& config,
                                   ember::FunctionRef<void()> thread);

/// Makes each host address in a kernel's argument invalid, so that using it is a segmentation
/// fault.
void spoil_host_addresses(std::span<std::byte> argument);

// The rest is for a running thread.

/// Waits for the whole block, and counts the threads whose `vote` holds.
int meet_block(bool vote, int line);

struct WarpValues {
  unsigned present;
  std::array<std::uint64_t, 32> of_lane;
};

/// Waits for the lanes in `mask` that have not exited, and returns what each offered.
const WarpValues& meet_warp(unsigned mask, std::uint64_t offer);

/// Ends the launch with an error.
[[noreturn]] void trap(const char* why);

[[nodiscard]] int lane();
[[nodiscard]] void* dynamic_shared();

}  // namespace emulator

// NOLINTBEGIN(readability-identifier-naming)
extern uint3 threadIdx;
extern uint3 blockIdx;
extern dim3 blockDim;
extern dim3 gridDim;
// NOLINTEND(readability-identifier-naming)
