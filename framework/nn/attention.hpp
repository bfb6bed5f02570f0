#pragma once

#include <cstdint>
#include <optional>

#include "framework/nn/linear.hpp"
#include "framework/nn/module.hpp"

namespace ember::nn {

/// The options of `MultiheadAttention`.
struct MultiheadAttentionOptions {
  double dropout = 0;  ///< of the weights, in training
  bool bias = true;
  bool add_bias_kv = false;    ///< append a learned key and value
  bool add_zero_attn = false;  ///< append a key and value of zeros
  /// The widths of the key and the value, by default `embed_dim`.
  std::optional<std::int64_t> kdim = {};
  std::optional<std::int64_t> vdim = {};
  bool batch_first = false;
  Device device = {};
  DType dtype = DType::float32;
};

/// Floats are added to the scores. Unlike in `scaled_dot_product_attention`, `true` hides a key.
struct AttentionMasks {
  Variable key_padding_mask = {};  ///< [batch, keys]
  Variable attn_mask = {};         ///< [queries, keys] or [batch * heads, queries, keys]
  bool is_causal = false;          ///< no query sees a later key; this needs no `attn_mask`
};

/// What `MultiheadAttention::with_weights` gives.
struct OutputAndWeights {
  Variable output;
  Variable weights;
};

/// Attention with several heads, between projections. Inputs are [length, batch, width], with
/// `batch_first` [batch, length, width], or [length, width].
class MultiheadAttention : public detail::HookedLayer {
 public:
  MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                     const MultiheadAttentionOptions& options = {});

  /// The output alone, in the shape of `query`. The weights are never stored.
  [[nodiscard]] Variable operator()(const Variable& query, const Variable& key,
                                    const Variable& value, const AttentionMasks& masks = {}) const;
  /// Also the weights [batch, queries, keys], or if they are not averaged [batch, heads, ...].
  [[nodiscard]] OutputAndWeights with_weights(const Variable& query, const Variable& key,
                                              const Variable& value,
                                              const AttentionMasks& masks = {},
                                              bool average_attn_weights = true) const;

  // Each is undefined where the options leave it out.
  Variable& in_proj_weight;  ///< the next three in one, where all widths are equal
  Variable& q_proj_weight;
  Variable& k_proj_weight;
  Variable& v_proj_weight;
  Variable& in_proj_bias;
  Variable& bias_k;
  Variable& bias_v;
  Linear& out_proj;

 private:
  struct Call;

  [[nodiscard]] Call prepare(const Variable& query, const Variable& key, const Variable& value,
                             const AttentionMasks& masks) const;
  [[nodiscard]] Variables project(const Variables& inputs) const;
  [[nodiscard]] Variable joined(const Variable& heads, bool is_batched) const;

  std::int64_t embed_dim_;
  std::int64_t heads_;
  MultiheadAttentionOptions options_;
};

}  // namespace ember::nn
