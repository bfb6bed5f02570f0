#include "framework/nn/transformer.hpp"

#include "framework/ops/activation.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/dropout.hpp"

namespace ember::nn {
namespace {

using V = const Variable&;

MultiheadAttention new_attention(std::int64_t width, std::int64_t heads,
                                 const TransformerLayerOptions& options) {
  return {width,
          heads,
          {.dropout = options.dropout,
           .bias = options.bias,
           .batch_first = options.batch_first,
           .device = options.device,
           .dtype = options.dtype}};
}

Linear new_linear(std::int64_t in, std::int64_t out, const TransformerLayerOptions& options) {
  return {in, out, {options.bias, options.device, options.dtype}};
}

LayerNorm new_norm(std::int64_t width, const TransformerLayerOptions& options) {
  return LayerNorm(width,
                   {options.layer_norm_eps, true, options.bias, options.device, options.dtype});
}

/// The steps of one call.
struct Sublayers {
  const TransformerLayerOptions& options;
  bool training;

  template <class Sublayer>
  [[nodiscard]] Variable residual(V x, const LayerNorm& norm, Sublayer sublayer) const {
    if (options.norm_first) return x + dropped(sublayer(norm(x)));
    return norm(x + dropped(sublayer(x)));
  }

  [[nodiscard]] Variable feed_forward(V x, const LayerNorm& norm, const Linear& up,
                                      const Linear& down) const {
    const bool is_relu = options.activation == TransformerActivation::relu;
    return residual(x, norm,
                    [&](V h) { return down(dropped(is_relu ? relu(up(h)) : gelu(up(h)))); });
  }

  [[nodiscard]] Variable dropped(V x) const { return dropout(x, {options.dropout, training}); }
};

}  // namespace

TransformerEncoderLayer::TransformerEncoderLayer(std::int64_t d_model, std::int64_t nhead,
                                                 const TransformerLayerOptions& options)
    : self_attn(child("self_attn", new_attention(d_model, nhead, options))),
      linear1(child("linear1", new_linear(d_model, options.dim_feedforward, options))),
      linear2(child("linear2", new_linear(options.dim_feedforward, d_model, options))),
      norm1(child("norm1", new_norm(d_model, options))),
      norm2(child("norm2", new_norm(d_model, options))),
      options_(options) {}

Variable TransformerEncoderLayer::operator()(const Variable& src,
                                             const AttentionMasks& masks) const {
  const Sublayers steps{options_, is_training()};
  const Variable x = steps.residual(src, norm1, [&](V h) { return self_attn(h, h, h, masks); });
  return steps.feed_forward(x, norm2, linear1, linear2);
}

TransformerDecoderLayer::TransformerDecoderLayer(std::int64_t d_model, std::int64_t nhead,
                                                 const TransformerLayerOptions& options)
    : self_attn(child("self_attn", new_attention(d_model, nhead, options))),
      multihead_attn(child("multihead_attn", new_attention(d_model, nhead, options))),
      linear1(child("linear1", new_linear(d_model, options.dim_feedforward, options))),
      linear2(child("linear2", new_linear(options.dim_feedforward, d_model, options))),
      norm1(child("norm1", new_norm(d_model, options))),
      norm2(child("norm2", new_norm(d_model, options))),
      norm3(child("norm3", new_norm(d_model, options))),
      options_(options) {}

Variable TransformerDecoderLayer::operator()(const Variable& tgt, const Variable& memory,
                                             const AttentionMasks& tgt_masks,
                                             const AttentionMasks& memory_masks) const {
  const Sublayers steps{options_, is_training()};
  Variable x = steps.residual(tgt, norm1, [&](V h) { return self_attn(h, h, h, tgt_masks); });
  x = steps.residual(x, norm2,
                     [&](V h) { return multihead_attn(h, memory, memory, memory_masks); });
  return steps.feed_forward(x, norm3, linear1, linear2);
}

}  // namespace ember::nn
