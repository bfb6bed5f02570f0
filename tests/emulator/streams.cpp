// Streams and events, with their documented refusals.

#include "tests/emulator/streams.hpp"

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <list>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "framework/core/fail.hpp"

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

struct CUevent_st {
  int device = 0;
  emulator::Mark mark = {};                               ///< without a stream until it is recorded
  std::optional<std::weak_ptr<CUgraph_st>> capture = {};  ///< in which it was last recorded
  int polls = 0;
};

namespace emulator {
namespace {

/// So many queries in a row are taken for a wait.
constexpr int patient_polls = 8;

struct Timeline {
  Timeline() {
    for (int device = 0; device < device_count; ++device) legacy[device].device = device;
  }

  std::array<CUstream_st, device_count> legacy;
  std::list<CUstream_st> streams;                ///< destroyed ones too, whose work goes on
  std::array<std::string, device_count> faults;  ///< each device's first, until it is reported
  IgnoredWaits ignored;
  Counts counts;
};

Timeline& timeline() {
  static Timeline& all = *new Timeline;
  return all;
}

std::atomic<StreamMode>& chosen_mode() {
  static std::atomic<StreamMode> mode = [] {
    const char* const text = std::getenv("EMBER_STREAMS");
    const std::string_view name = text == nullptr ? "immediate" : text;
    if (name == "immediate") return StreamMode::immediate;
    if (name == "deferred") return StreamMode::deferred;
    if (name == "dropped") return StreamMode::dropped;
    ember::fail("EMBER_STREAMS: expected immediate, deferred or dropped, but got '{}'", name);
  }();
  return mode;
}

void add_to(Counts& sum, const Counts& cost) {
  for (const auto count :
       {&Counts::waits, &Counts::launches, &Counts::graph_launches, &Counts::uploads,
        &Counts::uploaded_bytes, &Counts::downloads, &Counts::downloaded_bytes})
    sum.*count += cost.*count;
}

Mark last_mark(CUstream_st& stream) { return {&stream, stream.done + stream.tasks.size()}; }

bool is_reached(Mark mark) { return mark.stream == nullptr || mark.stream->done >= mark.position; }

void add_join(CUstream_st& stream, Mark awaited) {
  if (is_reached(awaited) || awaited.stream == &stream) return;
  stream.joins.push_back({last_mark(stream).position, awaited});
  stream.tasks.emplace_back();
}

/// Whether the task has ended.
bool attempt(int device, const Task& task) {
  if (!task) return true;
  try {
    const OnDevice on_device(device);
    return task();
  } catch (const std::exception& error) {
    if (timeline().faults[device].empty()) timeline().faults[device] = error.what();
    return true;
  }
}

/// What a stream waits for runs before all of its own work that this does not in turn wait for.
/// That is the order which a missing wait in the other direction survives least.
bool advance(Mark mark) {
  CUstream_st& stream = *mark.stream;
  std::uint64_t end = mark.position;
  while (!stream.joins.empty() && stream.joins.front().position < end) {
    if (advance(stream.joins.front().awaited)) {
      stream.joins.pop_front();
    } else {
      end = stream.joins.front().position;
    }
  }
  while (stream.done < end && attempt(stream.device, stream.tasks.front())) {
    stream.tasks.pop_front();
    ++stream.done;
  }
  return is_reached(mark);
}

/// It fails only while a task waits for another rank.
bool try_to_reach(Mark mark) {
  const std::lock_guard lock(machine_mutex());
  if (is_reached(mark)) return true;
  unpoison_blocks();
  return advance(mark);
}

void reach(Mark mark) {
  while (!try_to_reach(mark)) std::this_thread::sleep_for(std::chrono::microseconds(200));
}

void drain_device(int device) {
  std::unique_lock lock(machine_mutex());
  std::vector<Mark> marks = {last_mark(timeline().legacy[device])};
  for (CUstream_st& stream : timeline().streams) {
    if (stream.device == device) marks.push_back(last_mark(stream));
  }
  lock.unlock();
  for (const Mark mark : marks) reach(mark);
}

/// Unlike a real device, this one is usable again once its fault has been reported.
cudaError_t report_fault(int device) {
  const std::lock_guard lock(machine_mutex());
  const std::string fault = std::exchange(timeline().faults[device], {});
  return fault.empty() ? cudaSuccess : refuse(cudaErrorLaunchFailure, fault.c_str());
}

cudaError_t synchronize(std::unique_lock<std::recursive_mutex> lock, int device, Mark mark) {
  ++counts().waits;
  lock.unlock();
  reach(mark);
  return report_fault(device);
}

cudaError_t query(int device, Mark mark, int& polls) {
  if (stream_mode() != StreamMode::deferred || ++polls >= patient_polls) try_to_reach(mark);
  if (!is_reached(mark)) return cudaErrorNotReady;
  polls = 0;
  return report_fault(device);
}

cudaError_t check_usable(const CUstream_st& stream) {
  if (stream.is_destroyed) return refuse(cudaErrorInvalidResourceHandle, "the stream is destroyed");
  if (stream.capture && stream.capture->is_invalidated)
    return refuse(cudaErrorStreamCaptureInvalidated, "the capture has failed");
  return cudaSuccess;
}

cudaError_t check_awaitable(const CUstream_st& stream) {
  if (!stream.capture) return check_usable(stream);
  return break_capture(*stream.capture, cudaErrorStreamCaptureUnsupported,
                       "a capturing stream was synchronised or queried");
}

cudaError_t check_awaitable(const CUevent_st& event) {
  if (!event.capture) return cudaSuccess;
  if (const auto capture = event.capture->lock()) capture->is_invalidated = true;
  return refuse(cudaErrorCapturedEvent, "a captured event was awaited outside its capture");
}

/// Leaves a fault to the caller.
cudaError_t add_task(cudaStream_t handle, const Counts& cost, Task task) {
  CUstream_st& stream = stream_for(handle);
  if (const cudaError_t status = check_usable(stream)) return status;
  add_to(stream.capture ? stream.capture->counts : counts(), cost);
  if (stream.capture) return stream.capture->tasks.push_back(std::move(task)), cudaSuccess;

  const bool is_idle = is_reached(end_of(handle));
  const bool is_eager = stream_mode() != StreamMode::deferred;
  if (is_eager && is_idle && attempt(stream.device, task)) return cudaSuccess;
  stream.tasks.push_back(std::move(task));
  if (is_eager && !is_idle) try_to_reach(last_mark(stream));
  return cudaSuccess;
}

Task task_for(std::function<void()> work) {
  if (stream_mode() == StreamMode::dropped) return {};
  return [work = std::move(work)] { return work(), true; };
}

}  // namespace

StreamMode stream_mode() { return chosen_mode(); }

void set_stream_mode(StreamMode mode) {
  for (int device = 0; device < device_count; ++device) drain_device(device);
  chosen_mode() = mode;
}

void ignore_waits(IgnoredWaits waits) {
  const std::lock_guard lock(machine_mutex());
  timeline().ignored = waits;
}

Counts& counts() { return timeline().counts; }

CUstream_st& stream_for(cudaStream_t handle) {
  const bool is_legacy = handle == nullptr || handle == cudaStreamLegacy;  // NOLINT
  return is_legacy ? timeline().legacy[current_device()] : *handle;
}

int device_of(cudaStream_t stream) { return stream_for(stream).device; }

// A device's legacy stream and its blocking streams wait for each other.
Mark end_of(cudaStream_t handle) {
  const std::lock_guard lock(machine_mutex());
  CUstream_st& stream = stream_for(handle);
  CUstream_st& legacy = timeline().legacy[stream.device];
  if (&stream == &legacy) {
    for (CUstream_st& other : timeline().streams) {
      if (other.device == stream.device && other.is_blocking) add_join(legacy, last_mark(other));
    }
  } else if (stream.is_blocking) {
    add_join(stream, last_mark(legacy));
  }
  return last_mark(stream);
}

void join(cudaStream_t handle, Mark awaited) { add_join(*end_of(handle).stream, awaited); }

void drain(cudaStream_t handle) { reach(end_of(handle)); }

cudaError_t queue_task(cudaStream_t handle, const Counts& cost, Task task) {
  const auto lock = enter();
  if (const cudaError_t status = add_task(handle, cost, std::move(task))) return status;
  return stream_mode() == StreamMode::deferred ? cudaSuccess : report_fault(device_of(handle));
}

cudaError_t launch(cudaStream_t handle, std::function<void()> work) {
  return queue_task(handle, {.launches = 1}, task_for(std::move(work)));
}

void enqueue(cudaStream_t stream, std::function<void()> work) {
  const auto lock = enter();
  if (const cudaError_t status = add_task(stream, {.launches = 1}, task_for(std::move(work))))
    ember::fail("a vendor's library cannot launch: {}", cudaGetErrorString(status));
  std::string& fault = timeline().faults[device_of(stream)];
  if (stream_mode() != StreamMode::deferred && !fault.empty())
    ember::fail("{}", std::exchange(fault, {}));
}

cudaError_t break_capture(CUgraph_st& capture, cudaError_t status, const char* why) {
  capture.is_invalidated = true;
  return refuse(status, why);
}

}  // namespace emulator

using namespace emulator;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  const auto lock = enter();
  if (flags > cudaStreamNonBlocking) return refuse(cudaErrorInvalidValue, "no such stream flag");
  *stream = &timeline().streams.emplace_back(
      CUstream_st{.device = current_device(), .is_blocking = flags == cudaStreamDefault});
  return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return cudaStreamCreateWithFlags(stream, cudaStreamDefault);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const auto lock = enter();
  if (stream == nullptr || std::exchange(stream->is_destroyed, true))
    return refuse(cudaErrorInvalidResourceHandle, "destroying what is no stream");
  stream->capture.reset();
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  auto lock = enter();
  if (const cudaError_t status = check_awaitable(stream_for(stream))) return status;
  const Mark mark = timeline().ignored.for_streams ? Mark() : end_of(stream);
  return synchronize(std::move(lock), device_of(stream), mark);
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  const auto lock = enter();
  if (const cudaError_t status = check_awaitable(stream_for(stream))) return status;
  const Mark mark = timeline().ignored.for_streams ? Mark() : end_of(stream);
  return query(device_of(stream), mark, stream_for(stream).polls);
}

cudaError_t cudaDeviceSynchronize() {
  auto lock = enter();
  for (const CUstream_st& stream : timeline().streams) {
    if (stream.device == current_device() && stream.capture) return check_awaitable(stream);
  }
  ++counts().waits;
  lock.unlock();
  drain_device(current_device());
  return report_fault(current_device());
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned flags) {
  const auto lock = enter();
  const CUstream_st& stream = stream_for(handle);
  if (const cudaError_t status = check_usable(stream)) return status;
  if (flags != 0) return refuse(cudaErrorNotSupported, "external events are not emulated");
  if (stream.capture) {
    if (event->capture && event->capture->lock() == stream.capture) return cudaSuccess;
    return break_capture(*stream.capture, cudaErrorStreamCaptureIsolation,
                         "a capture waits for an event that is not its own");
  }
  // CUDA would draw the stream into the capture, which is not emulated.
  if (const cudaError_t status = check_awaitable(*event)) return status;
  const IgnoredWaits& ignored = timeline().ignored;
  if (!(event->device == stream.device ? ignored.between_streams : ignored.across_devices))
    join(handle, event->mark);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st{use_current_device()};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const auto lock = enter();
  if (event == nullptr) return refuse(cudaErrorInvalidResourceHandle, "destroying a null event");
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  const auto lock = enter();
  const CUstream_st& stream = stream_for(handle);
  if (const cudaError_t status = check_usable(stream)) return status;
  if (event->device != stream.device)
    return refuse(cudaErrorInvalidResourceHandle, "an event was recorded on another device");
  *event = stream.capture ? CUevent_st{.device = stream.device, .capture = stream.capture}
                          : CUevent_st{.device = stream.device, .mark = end_of(handle)};
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  auto lock = enter();
  if (const cudaError_t status = check_awaitable(*event)) return status;
  const Mark mark = timeline().ignored.for_events ? Mark() : event->mark;
  return synchronize(std::move(lock), event->device, mark);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const auto lock = enter();
  if (const cudaError_t status = check_awaitable(*event)) return status;
  return query(event->device, timeline().ignored.for_events ? Mark() : event->mark, event->polls);
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
