#include "framework/backend/cuda/runtime/cudnn_backend.hpp"

#include <algorithm>
#include <array>

namespace ember::detail::cuda {

BackendDescriptor::BackendDescriptor(cudnnBackendDescriptorType_t kind) {
  cudnnBackendDescriptor_t made = nullptr;
  EMBER_CUDNN(cudnnBackendCreateDescriptor, kind, &made);
  raw_.reset(made, EMBER_IMPORTED(cudnn, cudnnBackendDestroyDescriptor));
}

void BackendDescriptor::set(Name name, Type type, std::int64_t count, const void* values) const {
  EMBER_CUDNN(cudnnBackendSetAttribute, raw(), name, type, count, values);
}

void BackendDescriptor::set(Name name, const Shape& numbers) const {
  set(name, CUDNN_TYPE_INT64, numbers.size(), &*numbers.begin());
}

void BackendDescriptor::set(Name name, const BackendDescriptor& other) const {
  set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.raw());
}

cudnnStatus_t BackendDescriptor::finalize() const {
  return EMBER_IMPORTED(cudnn, cudnnBackendFinalize)(raw());
}

bool BackendDescriptor::is_accepted() const {
  const cudnnStatus_t status = finalize();
  const int category = CUDNN_STATUS_CATEGORY(status);
  if (category == CUDNN_STATUS_BAD_PARAM || category == CUDNN_STATUS_NOT_SUPPORTED) return false;
  check(status, "cudnnBackendFinalize");
  return true;
}

std::int64_t BackendDescriptor::get(Name name, Type type, std::int64_t room, void* values) const {
  std::int64_t count = 0;
  EMBER_CUDNN(cudnnBackendGetAttribute, raw(), name, type, room, &count, values);
  return count;
}

namespace {

/// The configurations of the engines that take a graph, best first.
std::vector<BackendDescriptor> ranked_configs(const BackendDescriptor& heuristics) {
  std::vector<BackendDescriptor> configs;
  std::vector<cudnnBackendDescriptor_t> raw(
      heuristics.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr));
  if (raw.empty()) return configs;
  for (cudnnBackendDescriptor_t& each : raw)
    each = configs.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).raw();
  const std::int64_t count =
      heuristics.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(raw),
                     static_cast<void*>(raw.data()));
  configs.erase(configs.begin() + std::min(count, std::ssize(configs)), configs.end());
  return configs;
}

bool passes(const BackendDescriptor& config, const EngineFilter& filter) {
  const BackendDescriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t raw = engine.raw();
  config.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
             static_cast<void*>(&raw));

  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  notes.resize(engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                          std::ssize(notes), notes.data()));
  std::vector<cudnnBackendBehaviorNote_t> behavior(CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  behavior.resize(engine.get(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                             std::ssize(behavior), behavior.data()));
  const bool compiles = std::ranges::count(behavior, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0;
  return std::ranges::find_first_of(notes, filter.barred_notes) == notes.end() &&
         !(compiles && filter.bars_compilation);
}

void execute_plan(cudnnHandle_t handle, const BackendDescriptor& plan, GraphPointers pointers,
                  void* workspace) {
  Shape ids;
  while (ids.size() < std::ssize(pointers)) ids.push_back(ids.size() + 1);
  const BackendDescriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids);
  pack.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, std::ssize(pointers),
           static_cast<const void*>(pointers.data()));
  pack.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace);
  check(pack.finalize(), "binding a graph's tensors");
  EMBER_CUDNN(cudnnBackendExecute, handle, plan.raw(), pack.raw());
}

}  // namespace

std::optional<CudnnPlan> plan_operation(cudnnHandle_t handle, const BackendDescriptor& operation,
                                        std::vector<BackendDescriptor> parts,
                                        const EngineFilter& filter, std::int64_t room) {
  const BackendDescriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle);
  if (!graph.is_accepted()) return std::nullopt;

  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    const BackendDescriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
    heuristics.set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    if (!heuristics.is_accepted()) continue;
    for (const BackendDescriptor& config : ranked_configs(heuristics)) {
      if (!passes(config, filter)) continue;
      const BackendDescriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config);
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle);
      if (plan.finalize() != CUDNN_STATUS_SUCCESS) continue;  // it may lack NVRTC, for example
      std::int64_t bytes = 0;
      plan.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &bytes);
      if (bytes > room) continue;
      parts.insert(parts.end(), {operation, graph, heuristics, config, plan});
      return CudnnPlan{bytes, [parts](cudnnHandle_t on, GraphPointers pointers, void* workspace) {
                         execute_plan(on, parts.back(), pointers, workspace);
                       }};
    }
  }
  return std::nullopt;
}

}  // namespace ember::detail::cuda
