#include "framework/backend/graph.hpp"

#include <algorithm>
#include <exception>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "framework/backend/cuda/runtime/arguments.hpp"
#include "framework/backend/cuda/runtime/graph.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/memory/allocator.hpp"

namespace ember::detail::cuda {
namespace {

template <class Handle>
using Destroyed = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

Tensor uploaded(Queue& queue, std::span<const std::byte> bytes) {
  Tensor table = Tensor::empty({bytes.size()}, DType::uint8, queue.device());
  queue.upload(bytes.data(), table.bytes(), bytes.size());
  return table;
}

/// A block of the device's allocator that a graph holds.
struct ReleaseBlock {
  void operator()(void* block) const { allocator->release(block, bytes); }

  Allocator* allocator;
  std::size_t bytes;
};

struct CudaGraph final : KernelGraph {
  CudaGraph(Queue& own, std::span<const FedArgument> arguments)
      : queue(own), fed(arguments.begin(), arguments.end()) {
    pack();
    small_buffer = Tensor::empty({packed.size()}, DType::uint8, queue.device());
  }
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;
  ~CudaGraph() override {
    if (executable != nullptr) queue.clean_up([this] { return cudaGraphExecDestroy(executable); });
  }

  /// The arguments are whole numbers of 8-byte words, so all are aligned.
  void pack() {
    packed.clear();
    for (const FedArgument argument : fed)
      packed.insert(packed.end(), argument.begin(), argument.end());
  }

  void launch() override {
    pack();
    queue.upload(packed.data(), small_buffer.bytes(), packed.size());
    const DeviceScope scope(queue.device());
    check(cudaGraphLaunch(executable, queue.stream()), "cudaGraphLaunch");
  }

  [[nodiscard]] std::int64_t bytes() const override {
    std::size_t total = 0;
    for (const auto& block : temporaries) total += block.get_deleter().bytes;
    return static_cast<std::int64_t>(total);
  }

  Queue& queue;
  std::vector<FedArgument> fed;
  std::vector<std::byte> packed;
  Tensor small_buffer;
  std::vector<Tensor> tables;
  std::vector<std::unique_ptr<void, ReleaseBlock>> temporaries;
  cudaGraphExec_t executable = nullptr;
};

struct Capture;
constinit thread_local Capture* capturing = nullptr;

/// Sets `capturing` until the end of the scope.
class [[nodiscard]] Capturing {
 public:
  explicit Capturing(Capture* capture) : outer_(std::exchange(capturing, capture)) {}
  Capturing(const Capturing&) = delete;
  Capturing& operator=(const Capturing&) = delete;
  ~Capturing() { capturing = outer_; }

 private:
  Capture* outer_;
};

struct Capture {
  struct Place {
    const std::byte* address;
    bool is_used = false;
  };

  explicit Capture(CudaGraph& own) : graph(own) {
    const std::byte* next = graph.small_buffer.address();
    for (const FedArgument argument : graph.fed)
      places.emplace(argument.data(), Place{std::exchange(next, next + argument.size())});
  }

  static void* acquire(std::size_t bytes) {
    Capture& self = *capturing;
    std::unique_ptr<void, ReleaseBlock> block(self.outer.allocate(bytes), {&self.outer, bytes});
    return self.graph.temporaries.emplace_back(std::move(block)).get();
  }

  /// Ends the capture even if `work` throws.
  Destroyed<cudaGraph_t> record(FunctionRef<void()> work) {
    static std::mutex mutex;  // a device has one capture stream
    const std::lock_guard lock(mutex);
    const Capturing scope(this);
    auto* const stream = graph.queue.capture_stream();
    // Relaxed, since a kernel's first call may load code or allocate.
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "cudaStreamBeginCapture");
    std::exception_ptr error;
    try {
      work();
    } catch (...) {
      error = std::current_exception();
    }
    allocator.empty_cache();
    cudaGraph_t ended = nullptr;
    const cudaError_t status = cudaStreamEndCapture(stream, &ended);
    Destroyed<cudaGraph_t> recorded(ended, cudaGraphDestroy);
    check(status, "cudaStreamEndCapture");
    if (error) std::rethrow_exception(error);
    return recorded;
  }

  CudaGraph& graph;
  std::unordered_map<const void*, Place> places;
  Allocator& outer = allocator_for(graph.queue.device());
  Allocator allocator{{acquire, [](void* /*block*/, std::size_t /*bytes*/) {}}, INT64_MAX};
};

}  // namespace

bool is_capturing(Device device) {
  return capturing != nullptr && capturing->graph.queue.device() == device;
}

Allocator& capture_allocator() { return capturing->allocator; }

Tensor argument_table(Queue& queue, std::span<const std::byte> bytes) {
  if (!is_capturing(queue.device())) return uploaded(queue, bytes);
  CudaGraph& graph = capturing->graph;
  const Capturing paused(nullptr);
  return graph.tables.emplace_back(uploaded(queue, bytes));
}

const void* fed_place(const void* argument) {
  if (capturing == nullptr) return nullptr;
  const auto found = capturing->places.find(argument);
  if (found == capturing->places.end()) return nullptr;
  found->second.is_used = true;
  return found->second.address;
}

}  // namespace ember::detail::cuda

namespace ember::detail {

std::unique_ptr<KernelGraph> capture_graph(Device gpu, std::span<const FedArgument> fed,
                                           FunctionRef<void()> work) {
  using namespace cuda;
  const DeviceScope scope(gpu);
  auto graph = std::make_unique<CudaGraph>(queue_for(gpu), fed);
  Capture capture(*graph);
  const auto recorded = capture.record(work);
  if (!std::ranges::all_of(capture.places, [](const auto& each) { return each.second.is_used; }))
    fail("a kernel takes its rates or random state from the host");
  check(cudaGraphInstantiate(&graph->executable, recorded.get(), 0), "cudaGraphInstantiate");
  return graph;
}

}  // namespace ember::detail
