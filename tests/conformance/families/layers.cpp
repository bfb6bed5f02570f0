#include "tests/conformance/operations.hpp"

namespace conformance {
namespace {

using namespace ember;

Variable resample(Arguments& a) {
  using enum Interpolation;
  InterpolateOptions options{.size = a.get("size", Spatial()),
                             .mode = a.choice<Interpolation>("mode", {{"nearest", nearest},
                                                                      {"linear", linear},
                                                                      {"bilinear", linear},
                                                                      {"trilinear", linear},
                                                                      {"bicubic", cubic}}),
                             .align_corners = a.get("align_corners", false),
                             .antialias = a.get("antialias", false)};
  options.scale_factor.values = a.get("scale_factor", std::vector<double>());
  return interpolate(a["input"], options);
}

/// Gives a module the case's parameters, through which their gradients then flow. Their names and
/// order must be the module's own.
template <class Layer>
Layer loaded(Layer layer, Arguments& a) {
  const auto given = a.get<Variables>("parameters");
  layer.to(given[0].device(), given[0].dtype());
  layer.requires_grad_(false);
  std::string keys;
  for (const auto& entry : layer.named_parameters())
    keys += (keys.empty() ? "" : " ") + entry.first;
  if (keys != a.get<std::string>("keys")) throw Failure("the parameters are " + keys);
  const Variables own = layer.parameters();
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (own[i].shape() != given[i].shape())
      throw Failure("a parameter is " + to_string(own[i].shape()));
    own[i].copy_(given[i]);
  }
  return layer;
}

template <class Layer>
Layer recurrent(Arguments& a) {
  return loaded(Layer(a.integer("options.input_size"), a.integer("options.hidden_size"),
                      {.num_layers = a.get("options.num_layers", 1),
                       .bias = a.get("options.bias", true),
                       .batch_first = a.get("options.batch_first", false),
                       .bidirectional = a.get("options.bidirectional", false),
                       .proj_size = a.get("options.proj_size", 0)}),
                a);
}

Variables lstm(Arguments& a) {
  const auto [output, h_n, c_n] = recurrent<nn::LSTM>(a)(
      a["input"], {a.optional("h_0"), a.optional("c_0"), a.optional("lengths")});
  return {output, h_n, c_n};
}

Variables gru(Arguments& a) {
  const auto [output, h_n] =
      recurrent<nn::GRU>(a)(a["input"], {a.optional("h_0"), a.optional("lengths")});
  return {output, h_n};
}

Variables multihead_attention(Arguments& a) {
  const auto layer =
      loaded(nn::MultiheadAttention(a.integer("options.embed_dim"), a.integer("options.num_heads"),
                                    {.bias = a.get("options.bias", true),
                                     .add_bias_kv = a.get("options.add_bias_kv", false),
                                     .add_zero_attn = a.get("options.add_zero_attn", false),
                                     .kdim = a.maybe<std::int64_t>("options.kdim"),
                                     .vdim = a.maybe<std::int64_t>("options.vdim"),
                                     .batch_first = a.get("options.batch_first", false)}),
             a);
  const Variable query = a["query"];
  const Variable key = a.get("key", query);
  const Variable value = a.get("value", query);
  const nn::AttentionMasks masks{a.optional("key_padding_mask"), a.optional("attn_mask"),
                                 a.get("is_causal", false)};
  if (!a.get("need_weights", true)) return {layer(query, key, value, masks)};
  const auto [output, weights] =
      layer.with_weights(query, key, value, masks, a.get("average_attn_weights", true));
  return {output, weights};
}

Variable transformer_layer(Arguments& a) {
  using enum nn::TransformerActivation;
  const std::int64_t width = a.integer("options.d_model");
  const std::int64_t heads = a.integer("options.nhead");
  const nn::TransformerLayerOptions options{
      .dim_feedforward = a.integer("options.dim_feedforward"),
      .dropout = a.get("options.dropout", 0.1),
      .activation = a.choice<nn::TransformerActivation>("options.activation",
                                                        {{"relu", relu}, {"gelu", gelu}}),
      .layer_norm_eps = a.get("options.layer_norm_eps", 1e-5),
      .batch_first = a.get("options.batch_first", false),
      .norm_first = a.get("options.norm_first", false),
      .bias = a.get("options.bias", true)};
  const Variable padding = a["key_padding_mask"];
  if (!a.has("memory")) {
    return loaded(nn::TransformerEncoderLayer(width, heads, options), a)(
        a["input"], {.key_padding_mask = padding, .is_causal = true});
  }
  return loaded(nn::TransformerDecoderLayer(width, heads, options), a)(
      a["input"], a["memory"], {.is_causal = true}, {.key_padding_mask = padding});
}

template <class Mode>
Mode reduction_as(Arguments& a) {
  if constexpr (requires { Mode::batchmean; }) {
    if (a.get<std::string>("reduction", "") == "batchmean") return Mode::batchmean;
  }
  return a.choice<Mode>("reduction",
                        {{"mean", Mode::mean}, {"sum", Mode::sum}, {"none", Mode::none}});
}

// clang-format off
const Family layers(Family::without_out, {
  OPERATION("batch_norm", batch_norm(a["input"], a.optional("running_mean"), a.optional("running_var"), {a.optional("weight"), a.optional("bias"), a.get("training", false), a.get("momentum", 0.1), a.get("eps", 1e-5)})),
  OPERATION("group_norm", group_norm(a["input"], a.integer("num_groups"), {a.optional("weight"), a.optional("bias"), a.get("eps", 1e-5)})),
  OPERATION("layer_norm", layer_norm(a["input"], a.get<Shape>("normalized_shape"), {a.optional("weight"), a.optional("bias"), a.get("eps", 1e-5)})),
  OPERATION("rms_norm", rms_norm(a["input"], a.get<Shape>("normalized_shape"), {a.optional("weight"), a.maybe<double>("eps")})),
  OPERATION("scaled_dot_product_attention", scaled_dot_product_attention(a["query"], a["key"], a["value"],
      {.attn_mask = a.optional("attn_mask"), .is_causal = a.get("is_causal", false), .scale = a.maybe<double>("scale"), .enable_gqa = a.get("enable_gqa", false)})),
  OPERATION("hardtanh", hardtanh(a["input"], {a.get("min_val", -1.0), a.get("max_val", 1.0)})),
  OPERATION("hardsigmoid", hardsigmoid(a["input"])),
  OPERATION("hardswish", hardswish(a["input"])),
  OPERATION("mish", mish(a["input"])),
  OPERATION("selu", selu(a["input"])),
  OPERATION("prelu", prelu(a["input"], a["weight"])),
  OPERATION("glu", glu(a["input"], a.get("dim", -1))),
  OPERATION("smooth_l1_loss", smooth_l1_loss(a["input"], a["target"], {reduction_as<Reduction>(a), a.get("beta", 1.0)})),
  OPERATION("kl_div", kl_div(a["input"], a["target"], {reduction_as<KlReduction>(a), a.get("log_target", false)})),
  OPERATION("binary_cross_entropy", binary_cross_entropy(a["input"], a["target"], {.reduction = reduction_as<Reduction>(a)})),
  {"interpolate", resample},
  {"LSTM", lstm},
  {"GRU", gru},
  {"MultiheadAttention", multihead_attention},
  {"TransformerLayer", transformer_layer},
});
// clang-format on

}  // namespace
}  // namespace conformance
