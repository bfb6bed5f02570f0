#include "language_model.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "examples/support/files.hpp"
#include "model_folder.hpp"

namespace example {

using namespace ember;

namespace {

GptConfig sizes_in(const Config& file) {
  if (!file.has("model_type")) file.refuse("it is no language model's: it has no model_type");
  file.expect("model_type", "gpt2");
  const GptConfig config{
      .vocabulary = file.count("vocab_size"),
      .context = file.count("n_positions"),
      .width = file.count("n_embd"),
      .layers = file.count("n_layer"),
      .heads = file.count("n_head"),
      .dropout = file.has("resid_pdrop") ? file.get<double>("resid_pdrop") : 0.1,
      .eps = file.has("layer_norm_epsilon") ? file.get<double>("layer_norm_epsilon") : 1e-5};
  file.expect("n_inner", 4 * config.width);
  file.expect("activation_function", "gelu_new");
  file.expect("scale_attn_weights", true);
  file.expect("scale_attn_by_inverse_layer_idx", false);
  file.expect("tie_word_embeddings", true);
  return config;
}

/// Under the network's names. Some files also hold the causal masks, and the table a second time.
StateDict read_weights(const std::string& folder) {
  const io::SafetensorsFile file(folder + "/model.safetensors");
  const std::string prefix = "transformer.";
  StateDict weights;
  for (const std::string& key : file.keys()) {
    if (key.ends_with(".attn.bias") || key.ends_with(".attn.masked_bias")) continue;
    weights[key.substr(key.starts_with(prefix) ? prefix.size() : 0)] = file.load(key);
  }
  if (auto head = weights.extract("lm_head.weight"))
    weights.try_emplace("wte.weight", head.mapped());
  return with_matrices_transposed(std::move(weights));
}

Tokenizer read_tokenizer(const std::string& folder) {
  const Config file(folder + "/vocab.json");
  std::map<std::string, std::int64_t> vocabulary;
  for (const auto& [token, id] : file.json().items()) {
    if (!id.is_number_integer()) file.refuse("expected a whole number for each token");
    vocabulary[token] = id;
  }
  return {std::move(vocabulary), data::read_text(folder + "/merges.txt", {.encoding = "UTF-8"})};
}

std::int64_t choose(const Variable& scores, const Sampling& sampling) {
  if (!all(isfinite(scores)).item<bool>()) throw Error("the model's scores are not finite");
  if (sampling.temperature == 0) return scores.argmax().item<std::int64_t>();
  const auto [best, ids] =
      topk(scores.to(DType::float64), std::min(sampling.top_k, scores.numel()));
  const Variable chances = softmax((best - best[0]) / sampling.temperature, 0);
  return ids[multinomial(chances, 1, {.generator = sampling.generator})].item<std::int64_t>();
}

}  // namespace

StateDict with_matrices_transposed(StateDict weights) {
  for (auto& [key, weight] : weights) {
    if (key.starts_with("h.") && weight.dim() == 2) weight = weight.t();
  }
  return weights;
}

LanguageModel LanguageModel::load(const std::string& folder) {
  const Config file = read_config(folder);
  const GptConfig config = sizes_in(file);
  Tokenizer tokenizer = read_tokenizer(folder);
  if (tokenizer.size() > config.vocabulary) file.refuse("vocab_size is too small for vocab.json");

  // A mistaken size is caught here, before a network of that size is built.
  const StateDict weights = read_weights(folder);
  const auto holds = [&](const std::string& key, const Shape& shape) {
    return weights.contains(key) && weights.at(key).shape() == shape;
  };
  if (!holds("wte.weight", {config.vocabulary, config.width}) ||
      !holds("wpe.weight", {config.context, config.width}) ||
      !holds("h." + std::to_string(config.layers - 1) + ".ln_1.weight", {config.width})) {
    file.refuse("its sizes are not those of the weights in model.safetensors");
  }
  LanguageModel model{std::move(tokenizer), nn::skip_init<Gpt>(config)};
  load_weights(model.network, weights, folder);
  model.network.eval();
  return model;
}

void LanguageModel::save(const std::string& folder) const {
  const GptConfig& config = network.config();
  const Json end = tokenizer.end_of_text() ? Json(*tokenizer.end_of_text()) : Json();
  StateDict weights;
  for (const auto& [key, weight] : with_matrices_transposed(network.state_dict()))
    weights["transformer." + key] = weight;
  write_model({{"model_type", "gpt2"},
               {"architectures", Json::array({"GPT2LMHeadModel"})},
               {"activation_function", "gelu_new"},
               {"vocab_size", config.vocabulary},
               {"n_positions", config.context},
               {"n_embd", config.width},
               {"n_layer", config.layers},
               {"n_head", config.heads},
               {"embd_pdrop", config.dropout},
               {"attn_pdrop", config.dropout},
               {"resid_pdrop", config.dropout},
               {"layer_norm_epsilon", config.eps},
               {"bos_token_id", end},
               {"eos_token_id", end}},
              weights, folder);
  write_file(folder + "/vocab.json", Json(tokenizer.vocabulary()).dump());
  write_file(folder + "/merges.txt", tokenizer.merges());
}

void LanguageModel::generate(Ids prompt, const Sampling& sampling,
                             FunctionRef<void(std::int64_t)> emit) const {
  const std::int64_t context = network.config().context;
  Ids& ids = prompt;
  if (ids.empty()) ids = {tokenizer.end_of_text().value_or(tokenizer.encode("\n").front())};
  Gpt::Cache cache;
  std::int64_t unseen = std::min(std::ssize(ids), context);
  for (std::int64_t i = 0; i < sampling.tokens; ++i, unseen = 1) {
    // Positions are absolute, so a full cache cannot slide: it starts again from its later half.
    if (!cache.empty() && cache.front().length == context) {
      cache.clear();
      unseen = (context + 1) / 2;
    }
    const Variable fresh = from_values<std::int64_t>(std::span(ids).last(unseen), {1, unseen});
    const Variable scores = network.next(fresh.to(network.device()), cache)[0].to(Device::cpu());
    ids.push_back(choose(scores.narrow(0, 0, tokenizer.size()), sampling));
    if (ids.back() == tokenizer.end_of_text()) return;
    emit(ids.back());
  }
}

}  // namespace example
