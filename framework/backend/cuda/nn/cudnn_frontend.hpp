#pragma once

// Attention as a graph of cuDNN's. Only the source of this header sees cuDNN's C++ front end.

#include "framework/backend/cuda/runtime/cudnn_graph.hpp"

namespace ember::detail::cuda {

struct AttentionGraph {
  /// Each is [batch, heads, length, width]. Forward has the first five.
  enum Operand : std::uint8_t {
    query,
    key,
    value,
    out,
    logsumexp,  ///< of each query's scores, in float32, with a width of 1
    upstream,
    query_gradient,
    key_gradient,
    value_gradient
  };

  DType dtype;
  float scale;
  bool is_causal;  ///< the last query sees the last key
  std::vector<Layout> operands;

  [[nodiscard]] bool is_backward() const { return operands.size() > upstream; }
};

/// Whether this build has the front end, and the installed cuDNN suits it.
[[nodiscard]] bool has_cudnn_attention();

/// A `PlanBuilder`.
[[nodiscard]] std::optional<CudnnPlan> plan_attention(cudnnHandle_t handle,
                                                      const AttentionGraph& attention,
                                                      std::int64_t room);

}  // namespace ember::detail::cuda
