#pragma once

// Two pretended GPUs, on which the CUDA back end runs without hardware. This folder takes the place
// of the CUDA runtime, and device.hpp that of nvcc. One piece of work runs at a time.

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

namespace emulator {

inline constexpr int device_count = 2;

/// When a stream's work is done. `EMBER_STREAMS` names the default.
enum class StreamMode : std::uint8_t {
  immediate,  ///< as it is queued
  deferred,   ///< once the host waits or keeps polling for it, so that a missing wait shows
  dropped,    ///< never, but for copies and memsets of up to 4 KiB; a device then has 80 GiB
};
/// It first finishes all that is queued.
void set_stream_mode(StreamMode mode);
[[nodiscard]] StreamMode stream_mode();

/// Waits that succeed without waiting, for tests to show that they would be missed.
struct IgnoredWaits {
  bool across_devices = false;   ///< a stream's, for an event of another device
  bool between_streams = false;  ///< a stream's, for an event of its own device
  bool for_streams = false;      ///< the host's, and its queries
  bool for_events = false;       ///< the host's, and its queries
};
void ignore_waits(IgnoredWaits waits);

/// Whether any thread has made the device's context, which on a real one takes much memory.
[[nodiscard]] bool has_context(int device);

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

/// What the process has asked of the devices. Captured work counts when its graph is launched.
struct Counts {
  std::int64_t waits = 0;     ///< of the host, whether or not any work was left
  std::int64_t launches = 0;  ///< kernels, memsets, vendors' calls, copies on devices, and graphs
  std::int64_t graph_launches = 0;
  std::int64_t uploads = 0;
  std::int64_t uploaded_bytes = 0;
  std::int64_t downloads = 0;
  std::int64_t downloaded_bytes = 0;
};
/// A test may read or clear it while no other thread uses a device.
[[nodiscard]] Counts& counts();

/// Queues `thread`, with a copy of `arguments`, for every thread of a grid. It refuses what CUDA
/// refuses or leaves undefined: at once a grid out of bounds or a stream of another device, and
/// when it runs a divergent barrier or a shuffle from an absent lane.
[[nodiscard]] cudaError_t launch_grid(const cudaLaunchConfig_t& config, void (*thread)(const void*),
                                      const void* arguments, std::size_t bytes);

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
