#pragma once

// Descriptors of the attention kernels. Their tensors have one float dtype, except that the mask,
// its gradient and the saved statistics have the widened one. All have the same batch dimensions,
// whose strides may be 0 in inputs. Only `width` may be an extent of 0. The last stride of each is
// 1, except that of the mask.

#include <cstdint>
#include <optional>

#include "framework/core/random.hpp"
#include "framework/core/tensor/tensor.hpp"

namespace ember::detail {

/// Drops the weights that a contiguous uniform float32 draw [..., queries, keys] puts below `p`.
struct AttentionDropout {
  double p = 0;
  RandomState state = {};
  std::int64_t first_item = 0;  ///< where the batch is part of the one that was drawn for

  /// The factor on the weights that are kept.
  [[nodiscard]] constexpr double keep_scale() const { return p == 1 ? 0 : 1 / (1 - p); }
};

/// The numbers that shape the weights.
struct AttentionSettings {
  double scale = 1;
  /// Query i sees only the keys up to `i + *causal_offset`, which is from 0 to the number of keys.
  std::optional<std::int64_t> causal_offset = {};
  AttentionDropout dropout = {};
};

/// `out = dropout(softmax(scale * query @ key^T + mask)) @ value`. A query whose scores are all
/// `-inf` gets zeros. On the CPU, a key that is hidden by `causal_offset` or by `-inf` in the mask
/// adds nothing, even if it or its value is NaN.
struct Attention {
  AttentionSettings settings;
  Tensor query;  ///< [..., queries, width]
  Tensor key;    ///< [..., keys, width]
  Tensor value;  ///< [..., keys, out_width]
  Tensor mask;   ///< [..., queries, keys], or undefined
  // Forward writes these, and backward reads them.
  Tensor out;          ///< [..., queries, out_width]
  Tensor saved_stats;  ///< contiguous [..., 2, queries], for a back end's own use
};

/// Backward reads `upstream`, and writes the others, each in the shape of its tensor.
struct AttentionGradients {
  Tensor upstream;
  Tensor query;
  Tensor key;
  Tensor value;
  Tensor mask;  ///< undefined where it is not wanted; otherwise it comes filled with zeros
};

}  // namespace ember::detail
