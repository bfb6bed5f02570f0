// The emulator's streams, events and graphs must promise no more than CUDA's do.

#include <cuda.h>

#include <stdexcept>
#include <thread>

#include "tests/support/checks.hpp"
#include "tests/support/streams.hpp"

using emulator::StreamMode;

namespace {

void ok(cudaError_t status) { REQUIRE(status == cudaSuccess); }

void append_digit(int* number, int digit) { *number = *number * 10 + digit; }

/// Two deferred streams, an event, and a number on the device in which kernels note their order.
struct Streams {
  Streams() {
    ok(cudaStreamCreate(&blocking));
    ok(cudaStreamCreateWithFlags(&apart, cudaStreamNonBlocking));
    ok(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    ok(cudaMallocHost(reinterpret_cast<void**>(&pinned_number), sizeof(int)));
    number = static_cast<int*>(allocate(sizeof(int)));
    ok(cudaMemsetAsync(number, 0, sizeof(int), apart));
    ok(cudaDeviceSynchronize());
    *pinned_number = 0;
    emulator::counts() = {};
  }

  ~Streams() {
    cudaDeviceSynchronize();
    cudaFreeAsync(number, apart);
    cudaFreeHost(pinned_number);
    cudaEventDestroy(event);
    for (cudaStream_t stream : {blocking, apart}) cudaStreamDestroy(stream);
    cudaGetLastError();
  }

  [[nodiscard]] void* allocate(std::size_t bytes) const {
    static cudaMemPool_t pool = [] {
      cudaMemPoolProps properties = {};
      properties.allocType = cudaMemAllocationTypePinned;
      properties.location = {cudaMemLocationTypeDevice, 0};
      cudaMemPool_t made = nullptr;
      return cudaMemPoolCreate(&made, &properties), made;
    }();
    void* block = nullptr;
    cudaMallocFromPoolAsync(&block, bytes, pool, apart);
    return block;
  }

  void append(cudaStream_t stream, int digit) const {
    const cudaLaunchConfig_t config{1, 1, 0, stream, nullptr, 0};
    ok(cudaLaunchKernelEx(&config, append_digit, number, digit));
  }

  /// Looks without waiting.
  [[nodiscard]] int digits() const {
    const emulator::OnDevice on_device(0);
    return *number;
  }

  cudaGraphExec_t captured(ember::FunctionRef<void()> calls) const {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    ok(cudaStreamBeginCapture(apart, cudaStreamCaptureModeRelaxed));
    calls();
    ok(cudaStreamEndCapture(apart, &graph));
    ok(cudaGraphInstantiate(&executable, graph, 0));
    ok(cudaGraphDestroy(graph));
    return executable;
  }

  ember::test::StreamScope scope{StreamMode::deferred};
  cudaStream_t blocking = nullptr;
  cudaStream_t apart = nullptr;
  cudaEvent_t event = nullptr;
  int* number = nullptr;
  int* pinned_number = nullptr;
};

}  // namespace

TEST_CASE_FIXTURE(Streams, "a wait for an event runs what came before its record, and no more") {
  append(apart, 1);
  ok(cudaEventRecord(event, apart));
  append(apart, 2);
  append(blocking, 3);
  ok(cudaEventSynchronize(event));
  CHECK(digits() == 1);
  ok(cudaStreamSynchronize(blocking));
  CHECK(digits() == 13);
  CHECK(emulator::counts().waits == 2);
  CHECK(emulator::counts().launches == 3);
}

TEST_CASE_FIXTURE(Streams, "a stream waits for the record that it saw, which runs first") {
  append(blocking, 1);
  append(apart, 2);
  ok(cudaEventRecord(event, apart));
  ok(cudaStreamWaitEvent(blocking, event));
  append(apart, 3);
  ok(cudaEventRecord(event, apart));
  append(blocking, 4);
  ok(cudaStreamSynchronize(blocking));
  CHECK(digits() == 214);
}

TEST_CASE_FIXTURE(Streams, "the legacy stream keeps order with blocking streams alone") {
  append(apart, 9);
  append(blocking, 1);
  append(nullptr, 2);
  append(blocking, 3);
  ok(cudaStreamSynchronize(nullptr));
  CHECK(digits() == 123);
}

TEST_CASE_FIXTURE(Streams, "one query runs nothing, but polling ends") {
  append(apart, 1);
  ok(cudaEventRecord(event, apart));
  append(apart, 2);
  CHECK(cudaEventQuery(event) == cudaErrorNotReady);
  CHECK(cudaStreamQuery(apart) == cudaErrorNotReady);
  CHECK(digits() == 0);
  while (cudaEventQuery(event) == cudaErrorNotReady) continue;
  CHECK(digits() == 1);
  while (cudaStreamQuery(apart) == cudaErrorNotReady) continue;
  CHECK(digits() == 12);
  CHECK(emulator::counts().waits == 0);
}

TEST_CASE_FIXTURE(Streams, "pageable memory is copied within the call, and pinned memory later") {
  int pageable = 1;
  ok(cudaMemcpyAsync(number, &pageable, sizeof(int), cudaMemcpyHostToDevice, apart));
  pageable = 2;
  ok(cudaMemcpyAsync(pinned_number, number, sizeof(int), cudaMemcpyDeviceToHost, apart));
  CHECK(*pinned_number == 0);
  ok(cudaMemcpyAsync(&pageable, number, sizeof(int), cudaMemcpyDeviceToHost, apart));
  CHECK(std::vector{pageable, *pinned_number} == std::vector{1, 1});

  ok(cudaMemcpyAsync(number, pinned_number, sizeof(int), cudaMemcpyHostToDevice, apart));
  *pinned_number = 3;
  ok(cudaStreamSynchronize(apart));
  CHECK(digits() == 3);
  const emulator::Counts& counts = emulator::counts();
  CHECK(std::vector{counts.waits, counts.launches, counts.uploads, counts.uploaded_bytes,
                    counts.downloads,
                    counts.downloaded_bytes} == std::vector<std::int64_t>{2, 0, 2, 8, 2, 8});
}

TEST_CASE_FIXTURE(Streams, "late work reports its faults at the wait") {
  emulator::enqueue(apart, [] { throw std::runtime_error("a broken rule"); });
  CHECK(cudaStreamSynchronize(apart) == cudaErrorLaunchFailure);

  ok(cudaMemcpyAsync(number, pinned_number, sizeof(int), cudaMemcpyHostToDevice, apart));
  ok(cudaFreeHost(std::exchange(pinned_number, nullptr)));
  CHECK(cudaStreamSynchronize(apart) == cudaErrorLaunchFailure);
  CHECK(cudaStreamSynchronize(apart) == cudaSuccess);
}

TEST_CASE_FIXTURE(Streams, "a graph does its work at each launch, even once it is destroyed") {
  cudaGraphExec_t graph = captured([&] {
    for (const int digit : {1, 2}) append(apart, digit);
    ok(cudaMemcpyAsync(pinned_number, number, sizeof(int), cudaMemcpyDeviceToHost, apart));
  });
  ok(cudaDeviceSynchronize());
  CHECK(digits() == 0);
  ok(cudaGraphLaunch(graph, apart));
  ok(cudaGraphLaunch(graph, blocking));
  ok(cudaGraphExecDestroy(graph));
  ok(cudaStreamSynchronize(blocking));
  CHECK(*pinned_number == 1212);
  const emulator::Counts& counts = emulator::counts();
  CHECK(std::vector{counts.launches, counts.graph_launches, counts.downloads} ==
        std::vector<std::int64_t>{2, 2, 2});
}

TEST_CASE_FIXTURE(Streams, "a graph notices that its memory was freed, though another has it now") {
  void* const block = allocate(4);
  cudaGraphExec_t graph = captured([&] { ok(cudaMemsetAsync(block, 0, 4, apart)); });
  ok(cudaFreeAsync(block, apart));
  ok(cudaStreamSynchronize(apart));
  REQUIRE(allocate(4) == block);
  ok(cudaGraphLaunch(graph, apart));
  CHECK(cudaStreamSynchronize(apart) == cudaErrorLaunchFailure);
  ok(cudaGraphExecDestroy(graph));
  ok(cudaFreeAsync(block, apart));
}

TEST_CASE_FIXTURE(Streams, "what a capture forbids invalidates it") {
  const auto check_forbidden = [&](ember::FunctionRef<cudaError_t()> call) {
    ok(cudaStreamBeginCapture(apart, cudaStreamCaptureModeRelaxed));
    CHECK(call() != cudaSuccess);
    cudaGraph_t graph = nullptr;
    CHECK(cudaStreamEndCapture(apart, &graph) == cudaErrorStreamCaptureInvalidated);
  };
  int pageable = 0;
  check_forbidden([&] { return cudaStreamSynchronize(apart); });
  check_forbidden([&] { return cudaStreamQuery(apart); });
  check_forbidden([&] { return cudaDeviceSynchronize(); });
  check_forbidden(
      [&] { return cudaMemcpyAsync(number, &pageable, 4, cudaMemcpyHostToDevice, apart); });
  check_forbidden(
      [&] { return cudaEventRecord(event, blocking), cudaStreamWaitEvent(apart, event); });
  check_forbidden([&] { return cudaEventRecord(event, apart), cudaEventQuery(event); });
  CHECK(cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeRelaxed) ==
        cudaErrorStreamCaptureUnsupported);
}

TEST_CASE_FIXTURE(Streams, "dropped streams count their kernels, and have room for full sizes") {
  CHECK(allocate(std::size_t{5} << 30) == nullptr);
  const ember::test::StreamScope dropping(StreamMode::dropped);
  append(apart, 1);
  ok(cudaStreamSynchronize(apart));
  CHECK(digits() == 0);
  CHECK(emulator::counts().launches == 1);
  std::size_t free = 0;
  std::size_t total = 0;
  ok(cudaMemGetInfo(&free, &total));
  CHECK(total == std::size_t{80} << 30);
}

TEST_CASE("a thread has no context until it needs one") {
  void* found = nullptr;
  ok(cudaGetDriverEntryPointByVersion("cuCtxGetCurrent", &found, 12000, cudaEnableDefault));
  const auto current = [&] {
    CUcontext context = nullptr;
    return reinterpret_cast<decltype(&cuCtxGetCurrent)>(found)(&context), context;
  };
  std::thread([&] {
    int device = -1;
    cudaGetDevice(&device);
    CHECK(device == 0);
    CHECK(current() == nullptr);
    cudaSetDevice(1);
    CHECK(current() != nullptr);
    CHECK(emulator::has_context(1));
  }).join();
}
