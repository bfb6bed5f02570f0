#pragma once

// The order of work, for the emulator's own sources.

#include <deque>
#include <memory>
#include <vector>

#include "tests/emulator/emulator.hpp"
#include "tests/emulator/memory.hpp"

namespace emulator {

/// It plays its stream's device, and throws if it faults. It returns false, to be called again
/// later, for as long as it waits for another rank.
using Task = std::function<bool()>;

/// A point in a stream: after so many of its tasks.
struct Mark {
  cudaStream_t stream = nullptr;
  std::uint64_t position = 0;
};

}  // namespace emulator

// NOLINTBEGIN(readability-identifier-naming)

struct CUgraph_st {
  int device = 0;
  std::vector<emulator::Task> tasks = {};
  emulator::Counts counts = {};
  bool is_invalidated = false;
};

struct CUstream_st {
  struct Join {
    std::uint64_t position;  ///< of the task that stands for it
    emulator::Mark awaited;
  };

  int device = 0;
  bool is_blocking = true;
  bool is_destroyed = false;
  std::uint64_t done = 0;
  std::deque<emulator::Task> tasks = {};
  std::deque<Join> joins = {};
  int polls = 0;
  std::shared_ptr<CUgraph_st> capture = {};
};

// NOLINTEND(readability-identifier-naming)

namespace emulator {

[[nodiscard]] int current_device();
/// The same, for a call that needs a context. It makes one, and makes it the thread's.
int use_current_device();
cudaError_t set_last_error(cudaError_t status);

/// Opens a call of the runtime.
[[nodiscard]] inline std::unique_lock<std::recursive_mutex> enter() {
  use_current_device();
  return std::unique_lock(machine_mutex());
}

/// The stream that a handle names. Null names the current device's legacy default stream.
[[nodiscard]] CUstream_st& stream_for(cudaStream_t handle);

/// Queues or captures a task, and adds `cost` to the counts.
[[nodiscard]] cudaError_t queue_task(cudaStream_t handle, const Counts& cost, Task task);
/// The same for a kernel or a vendor's loops, which `StreamMode::dropped` leaves out.
[[nodiscard]] cudaError_t launch(cudaStream_t handle, std::function<void()> work);

/// The end of what is queued so far.
[[nodiscard]] Mark end_of(cudaStream_t handle);
/// Holds the stream's later work back until `awaited` is reached.
void join(cudaStream_t handle, Mark awaited);
/// Does the stream's work, and what that waits for. The caller must not hold the mutex.
void drain(cudaStream_t handle);

/// Refuses a call that a capture forbids, and invalidates that capture.
cudaError_t break_capture(CUgraph_st& capture, cudaError_t status, const char* why);

}  // namespace emulator
