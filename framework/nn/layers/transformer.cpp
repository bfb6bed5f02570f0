#include "framework/nn/transformer.hpp"

#include "framework/core/fail.hpp"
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
      heads_(nhead),
      options_(options) {}

Variable TransformerEncoderLayer::operator()(const Variable& src,
                                             const AttentionMasks& masks) const {
  const Sublayers steps{options_, is_training()};
  const auto forward = [&](V in) {
    const Variable x = steps.residual(in, norm1, [&](V h) { return self_attn(h, h, h, masks); });
    return steps.feed_forward(x, norm2, linear1, linear2);
  };
  return with_hooks(forward, src);
}

TransformerEncoderLayer TransformerEncoderLayer::clone() const {
  TransformerLayerOptions options = options_;
  options.device = linear1.weight.device();
  options.dtype = linear1.weight.dtype();
  auto copy = skip_init<TransformerEncoderLayer>(linear1.weight.size(1), heads_, options);
  copy.load_state_dict(state_dict());
  copy.train(is_training());
  const Variables own = parameters();
  for (std::size_t i = 0; const Variable& parameter : copy.parameters())
    parameter.requires_grad_(own.at(i++).requires_grad());
  return copy;
}

TransformerEncoder::TransformerEncoder(const TransformerEncoderLayer& encoder_layer,
                                       std::int64_t num_layers, std::optional<LayerNorm> final_norm)
    : layers(child("layers", ModuleList<TransformerEncoderLayer>())),
      norm(final_norm ? &child("norm", std::move(*final_norm)) : nullptr) {
  if (num_layers < 1)
    fail("TransformerEncoder: num_layers must be 1 or more, but is {}", num_layers);
  for (std::int64_t i = 0; i < num_layers; ++i) layers.push_back(encoder_layer.clone());
}

Variable TransformerEncoder::operator()(const Variable& src, const AttentionMasks& masks) const {
  const auto forward = [&](Variable x) {
    for (const TransformerEncoderLayer& layer : layers) x = layer(x, masks);
    return norm != nullptr ? (*norm)(x) : x;
  };
  return with_hooks(forward, src);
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
  const auto forward = [&](V in, V encoded) {
    Variable x = steps.residual(in, norm1, [&](V h) { return self_attn(h, h, h, tgt_masks); });
    x = steps.residual(x, norm2,
                       [&](V h) { return multihead_attn(h, encoded, encoded, memory_masks); });
    return steps.feed_forward(x, norm3, linear1, linear2);
  };
  return with_hooks(forward, tgt, memory);
}

}  // namespace ember::nn
