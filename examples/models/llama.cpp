#include "llama.hpp"

#include <string>

namespace example {

using namespace ember;

namespace {

nn::RMSNorm rms_layer(const LlamaConfig& config) {
  return nn::RMSNorm({config.width}, {.eps = config.eps, .dtype = config.dtype});
}

Variable signed_frequencies(const LlamaConfig& config) {
  if (2 * std::ssize(config.frequencies) != config.head_width) {
    throw Error("Llama: heads of width " + std::to_string(config.head_width) +
                " need half as many frequencies, but there are " +
                std::to_string(config.frequencies.size()));
  }
  const Variable frequencies = from_values(config.frequencies).to(DType::float32);
  return cat({-frequencies, frequencies});
}

}  // namespace

Projection LlamaPart::projection(const char* name, std::int64_t in, std::int64_t out, bool bias,
                                 const LlamaConfig& config) {
  if (config.quantized) return std::ref(child(name, nn::QuantizedLinear(in, out, {.bias = bias})));
  return std::ref(child(name, nn::Linear(in, out, {.bias = bias, .dtype = config.dtype})));
}

Variable Rotation::operator()(const Variable& x) const {
  const std::int64_t half = x.size(3) / 2;
  const Variable swapped = cat({x.narrow(3, half, half), x.narrow(3, 0, half)}, 3);
  return (x * cosines + swapped * sines).to(x.dtype());
}

LlamaAttention::LlamaAttention(const LlamaConfig& config)
    : head_width_(config.head_width), dropout_(config.attention_dropout) {
  const std::int64_t queries = config.heads * config.head_width;
  const std::int64_t keys = config.key_heads * config.head_width;
  query_ = projection("q_proj", config.width, queries, config.query_key_value_bias, config);
  key_ = projection("k_proj", config.width, keys, config.query_key_value_bias, config);
  value_ = projection("v_proj", config.width, keys, config.query_key_value_bias, config);
  mix_ = projection("o_proj", queries, config.width, config.output_bias, config);
}

Variable LlamaAttention::operator()(const Variable& x, const Rotation& rotate,
                                    KeyValueCache* cache) const {
  const auto by_head = [&](const Projection& project) {
    return project(x).view({x.size(0), x.size(1), -1, head_width_});
  };
  const Variable query = rotate(by_head(query_));
  const Variable key = rotate(by_head(key_));
  return mix_(causal_attention(query, key, by_head(value_), cache, is_training() ? dropout_ : 0));
}

LlamaMlp::LlamaMlp(const LlamaConfig& config)
    : gate_(projection("gate_proj", config.width, config.hidden_width, config.mlp_bias, config)),
      up_(projection("up_proj", config.width, config.hidden_width, config.mlp_bias, config)),
      down_(projection("down_proj", config.hidden_width, config.width, config.mlp_bias, config)) {}

Variable LlamaMlp::operator()(const Variable& x) const { return down_(silu(gate_(x)) * up_(x)); }

LlamaBlock::LlamaBlock(const LlamaConfig& config)
    : first_norm_(child("input_layernorm", rms_layer(config))),
      attention_(child("self_attn", LlamaAttention(config))),
      second_norm_(child("post_attention_layernorm", rms_layer(config))),
      network_(child("mlp", LlamaMlp(config))) {}

Variable LlamaBlock::operator()(const Variable& input, const Rotation& rotate,
                                KeyValueCache* cache) const {
  const Variable x = attention_(first_norm_(input), rotate, cache) + input;
  return network_(second_norm_(x)) + x;
}

Llama::Llama(const LlamaConfig& config)
    : config_(config),
      frequencies_(buffer("frequencies", signed_frequencies(config),
                          {.persistent = false, .keeps_dtype = true})),
      blocks_(child("layers", nn::ModuleList<LlamaBlock>())),
      norm_(child("norm", rms_layer(config))) {
  for (std::int64_t i = 0; i < config.layers; ++i) blocks_.emplace_back(config);

  const std::int64_t vocabulary = config.vocabulary;
  if (config.quantized) {
    const auto& bags = child("embed_tokens", nn::QuantizedEmbeddingBag(vocabulary, config.width,
                                                                       {.dtype = config.dtype}));
    tokens_ = [&bags](const Variable& ids) {
      return bags(ids.reshape({-1, 1})).view({ids.size(0), ids.size(1), -1});
    };
    head_ =
        std::ref(child("lm_head", nn::QuantizedLinear(config.width, vocabulary, {.bias = false})));
    return;
  }
  const auto& table =
      child("embed_tokens", nn::Embedding(vocabulary, config.width, {.dtype = config.dtype}));
  tokens_ = std::ref(table);
  if (config.tied) {
    head_ = [&table](const Variable& x) { return linear(x, table.weight); };
  } else {
    head_ = std::ref(child(
        "lm_head", nn::Linear(config.width, vocabulary, {.bias = false, .dtype = config.dtype})));
  }
}

Variable Llama::features(const Variable& ids, Cache* cache) const {
  if (cache != nullptr) cache->resize(config_.layers);
  const std::int64_t first = cache != nullptr ? cache->front().length : 0;
  Variable x = tokens_(ids);
  const Variable positions =
      arange(first, first + ids.size(1), 1, {.dtype = DType::float32, .device = device()});
  const Variable angles = positions.view({-1, 1, 1}) * frequencies_;
  const Rotation rotate{cos(angles).to(x.dtype()), sin(angles).to(x.dtype())};
  for (std::int64_t i = 0; i < config_.layers; ++i)
    x = blocks_[i](x, rotate, cache != nullptr ? &(*cache)[i] : nullptr);
  return norm_(x);
}

Variable Llama::scores(const Variable& features) const { return head_(features); }

}  // namespace example
