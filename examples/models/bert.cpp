#include "bert.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <string>
#include <vector>

namespace example {

using namespace ember;

namespace {

constexpr std::int64_t distance_buckets = 32;

nn::LayerNorm bert_norm(const BertConfig& config) {
  return nn::LayerNorm({config.width}, {.eps = config.eps});
}

/// MPNet's buckets, as [query, key]. Each direction has half of them: one for each distance below
/// 8, and then two for each doubling.
Variable buckets_by_distance(std::int64_t length) {
  constexpr std::int64_t half = distance_buckets / 2;
  std::vector<std::int64_t> buckets;
  for (std::int64_t ahead = 1 - length; ahead < length; ++ahead) {
    const auto square = static_cast<std::uint64_t>(ahead * ahead);
    const auto far = std::min(static_cast<std::int64_t>(std::bit_width(square)) + 1, half - 1);
    buckets.push_back((std::abs(ahead) < 8 ? std::abs(ahead) : far) + (ahead > 0 ? half : 0));
  }
  return from_values(buckets)[arange(length) - arange(length).unsqueeze(1) + (length - 1)];
}

}  // namespace

BertLayer::BertLayer(const BertConfig& config)
    : config_(config),
      query_(child("query", nn::Linear(config.width, config.width))),
      key_(child("key", nn::Linear(config.width, config.width))),
      value_(child("value", nn::Linear(config.width, config.width))),
      mix_(child("mix", nn::Linear(config.width, config.width))),
      attention_norm_(child("attention_norm", bert_norm(config))),
      up_(child("up", nn::Linear(config.width, config.inner_width))),
      down_(child("down", nn::Linear(config.inner_width, config.width))),
      output_norm_(child("output_norm", bert_norm(config))),
      dropout_(child("dropout", nn::Dropout(config.dropout))) {
  if (config.heads < 1 || config.width % config.heads != 0) {
    throw Error("a width of " + std::to_string(config.width) + " cannot be shared among " +
                std::to_string(config.heads) + " heads");
  }
}

Variable BertLayer::operator()(const Variable& input, const Variable& mask) const {
  const auto heads = [&](const nn::Linear& project) {
    return project(input).view({input.size(0), input.size(1), config_.heads, -1}).transpose(1, 2);
  };
  const Variable gathered = scaled_dot_product_attention(
      heads(query_), heads(key_), heads(value_),
      {.attn_mask = mask, .dropout_p = is_training() ? config_.attention_dropout : 0});
  Variable x = mix_(gathered.transpose(1, 2).reshape(input.shape()));
  if (config_.family != BertFamily::distilbert) x = dropout_(x);
  x = attention_norm_(input + x);
  return output_norm_(x + dropout_(down_(gelu(up_(x), {.approximate = config_.activation}))));
}

Bert::Bert(const BertConfig& config)
    : config_(config),
      words_(child("words", nn::Embedding(config.vocabulary, config.width))),
      positions_(child("positions", nn::Embedding(config.positions, config.width))),
      norm_(child("norm", bert_norm(config))),
      dropout_(child("dropout", nn::Dropout(config.dropout))),
      layers_(child("layers", nn::ModuleList<BertLayer>())) {
  if (config.token_types > 0)
    types_ = &child("types", nn::Embedding(config.token_types, config.width));
  if (config.family == BertFamily::mpnet)
    distances_ = &child("distances", nn::Embedding(distance_buckets, config.heads));
  for (std::int64_t i = 0; i < config.layers; ++i) layers_.emplace_back(config);
}

Variable Bert::embedded(const Variable& ids, const Variable& type_ids) const {
  Variable x = words_(ids);
  if (types_ != nullptr) x = x + (type_ids.defined() ? (*types_)(type_ids) : types_->weight[0]);
  if (config_.first_position() == 0) return x + positions_.weight.narrow(0, 0, ids.size(1));
  const Variable counts = (ids != config_.padding_id).to(DType::int64);
  return x + positions_(cumsum(counts, 1) * counts + config_.padding_id);
}

Variable Bert::attention_mask(std::int64_t length, const Variable& padding_mask) const {
  const Variable hidden =
      padding_mask.defined() ? padding_mask.unsqueeze(1).unsqueeze(1) : Variable();
  if (distances_ == nullptr) return hidden.defined() ? logical_not(hidden) : Variable();
  const Variable bias = (*distances_)(buckets_by_distance(length).to(device())).permute({2, 0, 1});
  return hidden.defined() ? where(hidden, -INFINITY, bias) : bias;
}

Variable Bert::operator()(const Variable& ids, const BertInputs& inputs) const {
  if (ids.dim() != 2 || ids.size(1) > config_.context()) {
    throw Error("Bert: expected ids [batch, length] with a length up to " +
                std::to_string(config_.context()) + ", but their shape is " +
                to_string(ids.shape()));
  }
  const Variable mask = attention_mask(ids.size(1), inputs.padding_mask);
  Variable x = dropout_(norm_(embedded(ids, inputs.type_ids)));
  for (const BertLayer& layer : layers_) x = layer(x, mask);
  return x;
}

}  // namespace example
