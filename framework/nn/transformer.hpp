#pragma once

// The layers of a transformer.

#include <cstdint>
#include <optional>

#include "framework/nn/attention.hpp"
#include "framework/nn/containers.hpp"
#include "framework/nn/linear.hpp"
#include "framework/nn/normalization.hpp"

namespace ember::nn {

/// What stands between the two layers of the feed-forward network.
enum class TransformerActivation : bool { relu, gelu };

/// The options of both kinds of layer.
struct TransformerLayerOptions {
  std::int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  TransformerActivation activation = TransformerActivation::relu;
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  bool norm_first = false;  ///< normalise before each sublayer, not after its residual sum
  bool bias = true;
  Device device = {};
  DType dtype = DType::float32;
};

/// Self-attention and a feed-forward network. It takes the shapes that `MultiheadAttention` does.
class TransformerEncoderLayer : public detail::HookedLayer {
 public:
  TransformerEncoderLayer(std::int64_t d_model, std::int64_t nhead,
                          const TransformerLayerOptions& options = {});

  [[nodiscard]] Variable operator()(const Variable& src, const AttentionMasks& masks = {}) const;

  MultiheadAttention& self_attn;
  Linear& linear1;
  Linear& linear2;
  LayerNorm& norm1;
  LayerNorm& norm2;

 private:
  friend class TransformerEncoder;

  [[nodiscard]] TransformerEncoderLayer clone() const;

  std::int64_t heads_;
  TransformerLayerOptions options_;
};

/// A stack of encoder layers, and perhaps a norm after them.
class TransformerEncoder : public detail::HookedLayer {
 public:
  /// As in PyTorch, every layer starts with the weights of `encoder_layer`, and shares none.
  TransformerEncoder(const TransformerEncoderLayer& encoder_layer, std::int64_t num_layers,
                     std::optional<LayerNorm> final_norm = std::nullopt);

  [[nodiscard]] Variable operator()(const Variable& src, const AttentionMasks& masks = {}) const;

  ModuleList<TransformerEncoderLayer>& layers;
  LayerNorm* const norm;  ///< or null
};

/// An encoder layer's two parts, with attention to an encoder's `memory` between them.
class TransformerDecoderLayer : public detail::HookedLayer {
 public:
  TransformerDecoderLayer(std::int64_t d_model, std::int64_t nhead,
                          const TransformerLayerOptions& options = {});

  [[nodiscard]] Variable operator()(const Variable& tgt, const Variable& memory,
                                    const AttentionMasks& tgt_masks = {},
                                    const AttentionMasks& memory_masks = {}) const;

  MultiheadAttention& self_attn;
  MultiheadAttention& multihead_attn;
  Linear& linear1;
  Linear& linear2;
  LayerNorm& norm1;
  LayerNorm& norm2;
  LayerNorm& norm3;

 private:
  TransformerLayerOptions options_;
};

}  // namespace ember::nn
