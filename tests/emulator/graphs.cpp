// Graphs that are captured from one stream.

#include <utility>

#include "tests/emulator/streams.hpp"

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

struct CUgraphExec_st {
  std::shared_ptr<const CUgraph_st> graph;  ///< pending launches share it
  emulator::Mark last_launch = {};
};

using namespace emulator;

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  const auto lock = enter();
  CUstream_st& stream = stream_for(handle);
  if (&stream != handle)
    return refuse(cudaErrorStreamCaptureUnsupported, "the legacy stream cannot capture");
  if (stream.capture) return refuse(cudaErrorIllegalState, "the stream is already capturing");
  if (mode != cudaStreamCaptureModeRelaxed || stream.is_blocking)
    return refuse(cudaErrorNotSupported, "this capture would restrict the program's other calls");
  stream.capture = std::make_shared<CUgraph_st>(CUgraph_st{stream.device});
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) {
  const auto lock = enter();
  const auto& capture = stream_for(handle).capture;
  *status = !capture                  ? cudaStreamCaptureStatusNone
            : capture->is_invalidated ? cudaStreamCaptureStatusInvalidated
                                      : cudaStreamCaptureStatusActive;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  const auto lock = enter();
  const auto capture = std::exchange(stream_for(handle).capture, nullptr);
  *graph = nullptr;
  if (!capture) return refuse(cudaErrorIllegalState, "the stream is not capturing");
  if (capture->is_invalidated)
    return refuse(cudaErrorStreamCaptureInvalidated, "the capture has failed");
  *graph = new CUgraph_st(std::move(*capture));
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* made, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  const auto lock = enter();
  if (graph == nullptr) return refuse(cudaErrorInvalidValue, "instantiating a null graph");
  *made = new CUgraphExec_st{std::make_shared<CUgraph_st>(*graph)};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle) {
  const auto lock = enter();
  const CUstream_st& stream = stream_for(handle);
  if (executable == nullptr) return refuse(cudaErrorInvalidValue, "launching a null graph");
  if (stream.capture) {
    return break_capture(*stream.capture, cudaErrorStreamCaptureUnsupported,
                         "a graph was launched into a capture");
  }
  if (stream.device != executable->graph->device)
    return refuse(cudaErrorInvalidValue, "a graph was launched on another device");
  Counts cost = executable->graph->counts;
  cost.launches = cost.graph_launches = 1;
  join(handle, executable->last_launch);
  const cudaError_t status = queue_task(handle, cost, [graph = executable->graph] {
    for (const Task& task : graph->tasks) {
      if (task) task();
    }
    return true;
  });
  executable->last_launch = end_of(handle);
  return status;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  const auto lock = enter();
  if (graph == nullptr) return refuse(cudaErrorInvalidValue, "destroying a null graph");
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  const auto lock = enter();
  if (executable == nullptr) return refuse(cudaErrorInvalidValue, "destroying a null graph");
  delete executable;
  return cudaSuccess;
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
