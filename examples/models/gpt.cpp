#include "gpt.hpp"

#include <cmath>
#include <string>
#include <utility>

namespace example {

using namespace ember;

namespace {

constexpr double initial_stddev = 0.02;

nn::Linear linear_layer(std::int64_t in, std::int64_t out, double stddev = initial_stddev) {
  nn::Linear layer(in, out);
  nn::init::normal_(layer.weight, 0, stddev);
  nn::init::zeros_(layer.bias);
  return layer;
}

/// The layers whose results are summed start smaller, the more of them there are.
nn::Linear residual_layer(std::int64_t in, const GptConfig& config) {
  return linear_layer(in, config.width, initial_stddev / std::sqrt(2 * config.layers));
}

nn::LayerNorm norm_layer(const GptConfig& config) {
  return nn::LayerNorm({config.width}, {.eps = config.eps});
}

}  // namespace

SelfAttention::SelfAttention(const GptConfig& config)
    : config_(config),
      project_(child("c_attn", linear_layer(config.width, 3 * config.width))),
      mix_(child("c_proj", residual_layer(config.width, config))) {
  if (config.width % config.heads != 0) {
    throw Error("a width of " + std::to_string(config.width) + " cannot be shared among " +
                std::to_string(config.heads) + " heads");
  }
}

Variable SelfAttention::operator()(const Variable& x, KeyValueCache* cache) const {
  Variables parts = chunk(project_(x), 3, -1);
  for (Variable& part : parts) part = part.view({x.size(0), x.size(1), config_.heads, -1});
  const double dropout = is_training() ? config_.dropout : 0;
  return mix_(causal_attention(parts[0], parts[1], parts[2], cache, dropout));
}

GptBlock::GptBlock(const GptConfig& config)
    : first_norm_(child("ln_1", norm_layer(config))),
      attention_(child("attn", SelfAttention(config))),
      second_norm_(child("ln_2", norm_layer(config))),
      network_(child("mlp", nn::Sequential())),
      dropout_(child("dropout", nn::Dropout(config.dropout))) {
  network_.push_back("c_fc", linear_layer(config.width, 4 * config.width));
  network_.push_back("act", nn::GELU({.approximate = GeluForm::tanh}));
  network_.push_back("c_proj", residual_layer(4 * config.width, config));
}

Variable GptBlock::operator()(const Variable& input, KeyValueCache* cache) const {
  const Variable x = input + dropout_(attention_(first_norm_(input), cache));
  return x + dropout_(network_(second_norm_(x)));
}

Gpt::Gpt(const GptConfig& config)
    : config_(config),
      tokens_(child("wte", nn::Embedding(config.vocabulary, config.width))),
      positions_(child("wpe", nn::Embedding(config.context, config.width))),
      dropout_(child("drop", nn::Dropout(config.dropout))),
      blocks_(child("h", nn::ModuleList<GptBlock>())),
      norm_(child("ln_f", norm_layer(config))) {
  nn::init::normal_(tokens_.weight, 0, initial_stddev);
  nn::init::normal_(positions_.weight, 0, initial_stddev);
  for (std::int64_t i = 0; i < config.layers; ++i) blocks_.emplace_back(config);
}

Variable Gpt::features(const Variable& ids, Cache* cache) const {
  if (cache != nullptr) cache->resize(config_.layers);
  const std::int64_t first = cache != nullptr ? cache->front().length : 0;
  Variable x = dropout_(tokens_(ids) + positions_.weight.narrow(0, first, ids.size(1)));
  for (std::int64_t i = 0; i < config_.layers; ++i)
    x = blocks_[i](x, cache != nullptr ? &(*cache)[i] : nullptr);
  return norm_(x);
}

// One table turns tokens into vectors, and vectors into the tokens' scores.
Variable Gpt::scores(const Variable& features) const { return linear(features, tokens_.weight); }

}  // namespace example
