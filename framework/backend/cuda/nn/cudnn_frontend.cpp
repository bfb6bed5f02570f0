#include "framework/backend/cuda/nn/cudnn_frontend.hpp"

#ifdef EMBER_HAS_CUDNN_FRONTEND

#include <atomic>

#include "framework/core/fail.hpp"

// In a namespace of our own, and without its copy of nlohmann/json, the front end cannot clash with
// a program's own copy of either.
#define cudnn_frontend ember_cudnn_frontend  // NOLINT(readability-identifier-naming)
#define CUDNN_FRONTEND_SKIP_JSON_LIB
#define NV_CUDNN_FRONTEND_DISABLE_LOGGING

namespace cudnn_frontend {
namespace {

/// Looks a function up when it is first called.
template <class Function>
class Imported;

template <class Result, class... Parameters>
class Imported<Result(Parameters...)> {
 public:
  explicit constexpr Imported(const char* name) : name_(name) {}

  Result operator()(Parameters... arguments) {
    using namespace ember::detail::cuda;
    if (found_ == nullptr) found_ = find_function(Library::cudnn, name_);
    return reinterpret_cast<Result (*)(Parameters...)>(found_.load())(arguments...);
  }

 private:
  const char* name_;
  std::atomic<void*> found_ = nullptr;
};

// These hide cuDNN's functions from the front end, which so needs no link to the library. Its own
// dynamic loading would open a second CUDA runtime too, and throws where two are installed.
#define EMBER_HIDE(function) constinit Imported<decltype(::function)> function(#function)
EMBER_HIDE(cudnnBackendCreateDescriptor);
EMBER_HIDE(cudnnBackendDestroyDescriptor);
EMBER_HIDE(cudnnBackendExecute);
EMBER_HIDE(cudnnBackendFinalize);
EMBER_HIDE(cudnnBackendGetAttribute);
EMBER_HIDE(cudnnBackendSetAttribute);
EMBER_HIDE(cudnnCreateFilterDescriptor);
EMBER_HIDE(cudnnDestroyFilterDescriptor);
EMBER_HIDE(cudnnGetErrorString);
EMBER_HIDE(cudnnGetLastErrorString);
EMBER_HIDE(cudnnGetStream);
EMBER_HIDE(cudnnGetVersion);
EMBER_HIDE(cudnnReorderFilterAndBias);
EMBER_HIDE(cudnnSetFilterNdDescriptor);

}  // namespace
}  // namespace cudnn_frontend

#include <cudnn_frontend.h>

namespace ember::detail::cuda {
namespace {

namespace fe = cudnn_frontend;
using GraphTensor = std::shared_ptr<fe::graph::Tensor_attributes>;

fe::DataType_t frontend_type(DType dtype) {
  if (dtype == DType::float32) return fe::DataType_t::FLOAT;
  return dtype == DType::float16 ? fe::DataType_t::HALF : fe::DataType_t::BFLOAT16;
}

template <class Options>
Options with_settings(Options options, const AttentionGraph& attention) {
  options.set_attn_scale(attention.scale);
  if (!attention.is_causal) return options;
  const bool is_square = attention.operands[AttentionGraph::query].shape[2] ==
                         attention.operands[AttentionGraph::key].shape[2];
  return options.set_diagonal_band_right_bound(0).set_diagonal_alignment(
      is_square ? fe::DiagonalAlignment_t::TOP_LEFT : fe::DiagonalAlignment_t::BOTTOM_RIGHT);
}

void describe(const AttentionGraph& attention, fe::graph::Graph& graph) {
  using enum AttentionGraph::Operand;
  const auto as = [&](AttentionGraph::Operand operand, const GraphTensor& tensor) {
    const Layout& layout = attention.operands[operand];
    tensor->set_uid(operand + 1)
        .set_is_virtual(false)
        .set_data_type(frontend_type(operand == logsumexp ? DType::float32 : attention.dtype))
        .set_dim({layout.shape.begin(), layout.shape.end()})
        .set_stride({layout.strides.begin(), layout.strides.end()});
    return tensor;
  };
  const auto input = [&](AttentionGraph::Operand operand) {
    return as(operand, graph.tensor(fe::graph::Tensor_attributes()));
  };
  graph.set_io_data_type(frontend_type(attention.dtype))
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
  if (attention.is_backward()) {
    // Otherwise the query's gradient is added up atomically, and no numerical note says so.
    const auto options = fe::graph::SDPA_backward_attributes().set_deterministic_algorithm(true);
    const auto results =
        graph.sdpa_backward(input(query), input(key), input(value), input(out), input(upstream),
                            input(logsumexp), with_settings(options, attention));
    as(query_gradient, results[0]);
    as(key_gradient, results[1]);
    as(value_gradient, results[2]);
  } else {
    const auto options = fe::graph::SDPA_attributes().set_generate_stats(true);
    const auto results =
        graph.sdpa(input(query), input(key), input(value), with_settings(options, attention));
    as(out, results[0]);
    as(logsumexp, results[1]);
  }
}

bool build(fe::graph::Graph& graph, cudnnHandle_t handle, std::int64_t room) {
  if (graph.validate().is_bad() || graph.build_operation_graph(handle).is_bad() ||
      graph.create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}).is_bad())
    return false;
  graph.deselect_numeric_notes({fe::NumericalNote_t::NONDETERMINISTIC})
      .deselect_workspace_greater_than(room);
  // The limit leaves out the front end's own part of the workspace.
  return graph.build_plans().is_good() && graph.get_workspace_size() <= room;
}

}  // namespace

// With older ones the front end uploads from the stack in backward, which a capture cannot replay.
bool has_cudnn_attention() {
  static const bool suits = [] {
    try {
      return fe::cudnnGetVersion() >= 91600;
    } catch (const Error&) {  // the tiles need only cuBLAS
      return false;
    }
  }();
  return suits;
}

std::optional<CudnnPlan> plan_attention(cudnnHandle_t handle, const AttentionGraph& attention,
                                        std::int64_t room) {
  const auto graph = std::make_shared<fe::graph::Graph>();
  try {
    describe(attention, *graph);
    if (!build(*graph, handle, room)) return std::nullopt;
  } catch (const fe::cudnnException& error) {
    fail("cuDNN: planning attention failed: {}", error.what());
  }
  return CudnnPlan{graph->get_workspace_size(),
                   [graph](cudnnHandle_t on, GraphPointers pointers, void* workspace) {
                     std::unordered_map<std::int64_t, void*> by_id;
                     for (void* pointer : pointers) by_id.emplace(std::ssize(by_id) + 1, pointer);
                     fe::error_t status = graph->execute(on, by_id, workspace);
                     if (status.is_bad()) fail("cuDNN: attention failed: {}", status.get_message());
                   }};
}

}  // namespace ember::detail::cuda

#else

namespace ember::detail::cuda {

bool has_cudnn_attention() { return false; }

std::optional<CudnnPlan> plan_attention(cudnnHandle_t /*handle*/,
                                        const AttentionGraph& /*attention*/,
                                        std::int64_t /*room*/) {
  return std::nullopt;
}

}  // namespace ember::detail::cuda

#endif
