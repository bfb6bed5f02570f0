#include "framework/backend/cuda/runtime/cudnn_graph.hpp"

#include <cstdlib>

#include "framework/backend/cuda/runtime/graph.hpp"
#include "framework/core/fail.hpp"

namespace ember::detail::cuda {
namespace {

/// A device's plans. A plan may own its kernels, so it must outlive their launches.
class PlanCache {
 public:
  explicit PlanCache(Queue& queue) : queue_(queue) {}
  void set_stream(cudaStream_t /*stream*/) const {}

  /// Null if cuDNN declines. It is valid until the next call.
  [[nodiscard]] const CudnnPlan* find(const GraphKey& key, PlanBuilder build,
                                      cudnnHandle_t handle) {
    const bool captures = is_capturing(queue_.device());
    auto found = entries_.find(key);
    if (found == entries_.end()) {
      if (added_ >= capacity && !captures) evict();
      found = entries_.emplace(key, Entry{build(handle, key.room)}).first;
      ++added_;
    }
    Entry& entry = found->second;
    entry.is_captured = entry.is_captured || captures;
    return entry.plan ? &*entry.plan : nullptr;
  }

 private:
  static constexpr int capacity = 4096;

  struct Entry {
    std::optional<CudnnPlan> plan;
    bool is_captured = false;  ///< so a CUDA graph may launch its kernels at any time
  };

  void evict() {
    queue_.wait();
    std::erase_if(entries_, [](const auto& entry) { return !entry.second.is_captured; });
    added_ = 0;
  }

  Queue& queue_;
  std::map<GraphKey, Entry> entries_;
  int added_ = 0;
};

/// Undefined if there is no memory for it.
Tensor try_workspace(std::int64_t bytes, Device device) {
  try {
    return workspace(bytes, device);
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

bool run_graph(Queue& queue, GraphKey key, PlanBuilder build, GraphPointers pointers) {
  const LockedHandle<Cudnn> cudnn(queue);
  const LockedHandle<PlanCache> plans(queue);
  while (const CudnnPlan* plan = plans->find(key, build, cudnn->handle)) {
    const Tensor scratch = try_workspace(plan->workspace_bytes, queue.device());
    if (scratch.defined()) {
      plan->execute(cudnn->handle, pointers, scratch.bytes());
      return true;
    }
    warn_once("cuDNN workspace",
              fmt::format("{} has no memory for a workspace of {} bytes, so a slower kernel runs, "
                          "which may round differently",
                          to_string(queue.device()), plan->workspace_bytes));
    key.room = plan->workspace_bytes - 1;
  }
  const std::string operation = key.kind == GraphKind::attention ? "attention" : "convolution";
  warn_once("cuDNN " + operation,
            fmt::format("cuDNN has no repeatable engine for some {} on {}, so a far slower kernel "
                        "runs; CUDNN_LOGLEVEL_DBG=2 CUDNN_LOGDEST_DBG=stderr tell why",
                        operation, to_string(queue.device())));
  return false;
}

void note_fallback(const char* operation, const Tensor& first, const Tensor& second) {
  const char* const required = std::getenv("EMBER_REQUIRE_CUDNN");  // NOLINT(concurrency-mt-unsafe)
  if (required == nullptr || std::string_view(required) != "1") return;
  fail("EMBER_REQUIRE_CUDNN is set, but the {} {} of {} with {} does not run on cuDNN",
       first.dtype(), operation, first.shape(), second.shape());
}

}  // namespace ember::detail::cuda
