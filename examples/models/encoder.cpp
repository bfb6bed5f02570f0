#include "encoder.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace example {

using namespace ember;

namespace {

/// The most, with the padding, which bounds the memory of inference.
constexpr std::int64_t tokens_in_a_batch = 2048;

Variable pooled(const Variable& tokens, const Variable& padding_mask, Pooling mode) {
  if (mode == Pooling::cls) return tokens.select(1, 0);
  const Variable padding = padding_mask.unsqueeze(2);
  if (mode == Pooling::max) return amax(where(padding, -INFINITY, tokens), 1);
  const Variable counts = sum(logical_not(padding), 1).to(tokens.dtype());
  return sum(where(padding, 0, tokens), 1) / (mode == Pooling::mean ? counts : sqrt(counts));
}

/// The longest text comes first.
Variable encoded_batch(const Encoder& encoder, const std::vector<Ids>& texts) {
  const Bert& network = encoder.model.network;
  const data::Padded batch =
      data::collate_padded(texts, {.padding_value = network.config().padding_id});
  const Variable padding = batch.padding_mask.to(network.device());
  const bool is_even = texts.front().size() == texts.back().size();
  const Variable tokens =
      network(batch.values.to(network.device()), {.padding_mask = is_even ? Variable() : padding})
          .to(DType::float32);
  Variables parts;
  for (const Pooling mode : encoder.settings.pooling)
    parts.push_back(pooled(tokens, padding, mode));
  return encoder.settings.normalize ? normalize(cat(parts, 1)) : cat(parts, 1);
}

}  // namespace

Encoder Encoder::load(const std::string& folder) {
  EncoderSettings settings = EncoderSettings::load(folder);
  PretrainedBert model = PretrainedBert::load(folder);
  Tokenizer tokenizer = Tokenizer::load(folder);
  const BertConfig& config = model.network.config();
  if (tokenizer.size() > config.vocabulary)
    throw Error(folder + ": vocab_size in config.json is too small for the tokenizer");
  if (settings.lower_case && tokenizer.encode("A B É") != tokenizer.encode("a b é"))
    throw Error(folder + ": do_lower_case is supported only with a tokenizer that does so itself");
  if (settings.max_length == 0) settings.max_length = tokenizer.max_length().value_or(INT64_MAX);
  settings.max_length = std::min(settings.max_length, config.context());
  return {std::move(settings), std::move(tokenizer), std::move(model)};
}

void Encoder::save(const std::string& folder) const {
  model.save(folder);
  tokenizer.save(folder);
  settings.save(folder, model.network.config().width);
}

TokenizedText Encoder::tokenize(std::string_view text) const {
  Ids ids = tokenizer.encode(text, {.max_length = settings.max_length + 1});
  if (std::ssize(ids) <= settings.max_length) return {std::move(ids), false};
  return {tokenizer.encode(text, {.max_length = settings.max_length}), true};
}

Variable Encoder::operator()(const std::vector<Ids>& texts,
                             FunctionRef<void(std::int64_t)> done) const {
  const Device device = model.network.device();
  if (texts.empty()) return empty({0, width()}, {.device = device});
  std::vector<std::int64_t> order(texts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::int64_t i) { return std::pair(-std::ssize(texts[i]), i); });
  if (texts[order.back()].empty())
    throw Error("Encoder: text " + std::to_string(order.back()) + " has no tokens");

  Variables vectors;
  for (auto next = order.begin(); next != order.end();) {
    // A batch also ends where more than a quarter of a row would be padding.
    const std::int64_t longest = std::ssize(texts[*next]);
    std::vector<Ids> batch{texts[*next++]};
    while (next != order.end() && (std::ssize(batch) + 1) * longest <= tokens_in_a_batch &&
           4 * std::ssize(texts[*next]) >= 3 * longest) {
      batch.push_back(texts[*next++]);
    }
    vectors.push_back(encoded_batch(*this, batch));
    done(std::ssize(batch));
  }
  const Variable by_length = cat(std::exchange(vectors, {}), 0);
  return by_length[argsort(from_values(order)).to(device)];
}

Variable Encoder::similarity(const Variable& queries, const Variable& texts) const {
  switch (settings.similarity) {
    case Similarity::dot: return linear(queries, texts);
    case Similarity::euclidean: return -cdist(queries, texts);
    case Similarity::manhattan: return -cdist(queries, texts, {.p = 1});
    case Similarity::cosine: break;
  }
  return settings.normalize ? linear(queries, texts) : linear(normalize(queries), normalize(texts));
}

}  // namespace example
