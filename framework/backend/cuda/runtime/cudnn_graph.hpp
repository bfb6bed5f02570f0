#pragma once

// Running a graph of cuDNN's, with a plan that is built once for each shape.

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "framework/backend/cuda/runtime/cudnn_descriptors.hpp"
#include "framework/core/function_ref.hpp"

namespace ember::detail::cuda {

/// The tensors of a graph. The one at index i has the unique id i + 1.
using GraphPointers = std::span<void* const>;

struct CudnnPlan {
  std::int64_t workspace_bytes;
  std::function<void(cudnnHandle_t, GraphPointers, void* workspace)> execute;
};

/// The first engine in cuDNN's ranking that will do, and whose workspace fits into `room` bytes.
/// Autotuning would let the choice differ from run to run.
using PlanBuilder = FunctionRef<std::optional<CudnnPlan>(cudnnHandle_t, std::int64_t room)>;

enum class GraphKind : std::uint8_t { convolution, attention };

struct GraphKey {
  GraphKind kind;
  std::vector<std::int64_t> numbers;  ///< all that the builder reads
  std::int64_t room;

  friend auto operator<=>(const GraphKey&, const GraphKey&) = default;
};

/// The room for a workspace, unless the tensors are larger.
inline constexpr std::int64_t usual_workspace_room = std::int64_t{1} << 30;

/// Returns false, having done nothing, if no engine takes the graph or has memory for it.
[[nodiscard]] bool run_graph(Queue& queue, GraphKey key, PlanBuilder build, GraphPointers pointers);

}  // namespace ember::detail::cuda
