#include "language_model.hpp"

#include <algorithm>
#include <chrono>
#include <span>
#include <utility>

#include "examples/support/text.hpp"
#include "gpt_folder.hpp"
#include "model_folder.hpp"

namespace example {

using namespace ember;

namespace {

std::int64_t choose(const Variable& scores, const Sampling& sampling) {
  if (!all(isfinite(scores)).item<bool>()) throw Error("the model's scores are not finite");
  if (sampling.temperature == 0) return scores.argmax().item<std::int64_t>();
  const auto [top, ids] = topk(scores, std::min(sampling.top_k, scores.numel()));
  const Variable best = top.to(DType::float64);
  const Variable chances = softmax((best - best[0]) / sampling.temperature, 0);
  return ids[multinomial(chances, 1, {.generator = sampling.generator})].item<std::int64_t>();
}

/// The scores of the token after `ids`, which become those of the cache.
Variable scores_after(const Ids& ids, const Decoder& network, PromptCache& cache) {
  const std::span earlier = std::span(ids).first(ids.size() - 1);
  const std::int64_t known = std::ranges::mismatch(earlier, cache.ids).in1 - earlier.begin();
  cache.ids.resize(known);
  for (KeyValueCache& layer : cache.layers) layer.length = known;

  const std::span fresh = std::span(ids).subspan(known);
  const Variable input = from_values(fresh, {1, fresh.size()}, {.device = network.device()});
  const Variable scores = network.next(input, cache.layers)[0].to(Device::cpu());
  cache.ids.insert(cache.ids.end(), fresh.begin(), fresh.end());
  return scores;
}

void keep_last(Ids& ids, std::int64_t count) {
  if (std::ssize(ids) > count) ids.erase(ids.begin(), ids.end() - count);
}

}  // namespace

LanguageModel LanguageModel::load(const std::string& folder, const WeightFormat& format) {
  const Config file = read_config(folder);
  if (!file.has("model_type")) file.refuse("it is no language model's: it has no model_type");
  const bool is_gpt2 = file.get<std::string>("model_type") == "gpt2";
  if (is_gpt2 && format.quantized)
    file.refuse("model_type is \"gpt2\", but 8 bits are only for the Llama family");

  LanguageModel model{Tokenizer::load(folder), nullptr};
  if (is_gpt2) {
    model.network = std::make_unique<Gpt>(read_gpt(folder));
  } else {
    model.network = std::make_unique<Llama>(read_llama(folder, format.dtype, format.quantized));
    model.settings = read_llama_settings(folder);
  }
  if (model.tokenizer.size() > file.count("vocab_size")) {
    file.refuse("vocab_size is too small for the tokenizer's " +
                std::to_string(model.tokenizer.size()) + " tokens");
  }
  model.network->to(format.dtype);
  model.network->eval();
  return model;
}

void LanguageModel::save(const std::string& folder) const {
  if (const auto* const gpt = dynamic_cast<const Gpt*>(network.get())) {
    write_gpt(*gpt, tokenizer.end_of_text(), folder);
  } else {
    write_llama(dynamic_cast<const Llama&>(*network), settings, folder);
  }
  tokenizer.save(folder);
}

Generated LanguageModel::generate(Ids prompt, const Sampling& sampling, TextSink print,
                                  PromptCache* cache) const {
  Ids stops = sampling.stops;
  stops.insert(stops.end(), settings.stops.begin(), settings.stops.end());
  if (tokenizer.end_of_text()) stops.push_back(*tokenizer.end_of_text());

  const std::int64_t context = network->context();
  Ids& seen = prompt;
  if (seen.empty()) {
    const auto start =
        tokenizer.start_of_text() ? tokenizer.start_of_text() : tokenizer.end_of_text();
    seen = start ? Ids{*start} : tokenizer.encode("\n");
  }
  keep_last(seen, context);

  Generated result;
  std::string unprinted;  // a token may end within a character
  const auto add_text = [&](std::string_view whole) {
    result.text += whole;
    if (!whole.empty()) print(whole);
  };
  PromptCache own;
  if (cache == nullptr) cache = &own;
  const auto known = std::ranges::mismatch(seen, cache->ids).in1;
  result.tokens_read = std::max<std::int64_t>(seen.end() - known, 1);
  auto first_came = std::chrono::steady_clock::now();
  for (std::int64_t i = 0; i < sampling.tokens; ++i) {
    // A cache holds its tokens' positions, so a full one cannot slide: the later half is read
    // again.
    if (std::ssize(seen) > context) keep_last(seen, (context + 1) / 2);
    const Variable scores = scores_after(seen, *network, *cache);
    const std::int64_t id = choose(scores.narrow(0, 0, tokenizer.size()), sampling);

    const auto now = std::chrono::steady_clock::now();
    if (i == 0) first_came = now;
    if (i > 0)
      result.tokens_per_second = i / std::chrono::duration<double>(now - first_came).count();
    result.is_finished = std::ranges::count(stops, id) > 0;
    if (result.is_finished) break;
    seen.push_back(id);
    result.ids.push_back(id);
    add_text(take_whole_characters(unprinted += tokenizer.decode(id)));
  }
  if (!unprinted.empty()) add_text(utf8_of(0xFFFD));
  return result;
}

}  // namespace example
