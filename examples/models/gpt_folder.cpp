#include "gpt_folder.hpp"

#include <utility>

#include "model_folder.hpp"

namespace example {

using namespace ember;

namespace {

GptConfig gpt_config_in(const Config& file) {
  file.expect("model_type", "gpt2");
  const GptConfig config{.vocabulary = file.count("vocab_size"),
                         .context = file.count("n_positions"),
                         .width = file.count("n_embd"),
                         .layers = file.count("n_layer"),
                         .heads = file.count("n_head"),
                         .dropout = file.get("resid_pdrop", 0.1),
                         .eps = file.get("layer_norm_epsilon", 1e-5)};
  file.expect("n_inner", 4 * config.width);
  file.expect("activation_function", "gelu_new");
  file.expect("scale_attn_weights", true);
  file.expect("scale_attn_by_inverse_layer_idx", false);
  file.expect("tie_word_embeddings", true);
  return config;
}

/// Under the network's names. Some files also hold the causal masks, and the table a second time.
StateDict gpt_weights_in(const std::string& folder) {
  const std::string prefix = "transformer.";
  StateDict weights;
  for (const auto& [key, weight] : read_weights(folder)) {
    if (key.ends_with(".attn.bias") || key.ends_with(".attn.masked_bias")) continue;
    weights[key.substr(key.starts_with(prefix) ? prefix.size() : 0)] = weight;
  }
  if (auto head = weights.extract("lm_head.weight"))
    weights.try_emplace("wte.weight", head.mapped());
  return with_matrices_transposed(std::move(weights));
}

}  // namespace

StateDict with_matrices_transposed(StateDict weights) {
  for (auto& [key, weight] : weights) {
    if (key.starts_with("h.") && weight.dim() == 2) weight = weight.t();
  }
  return weights;
}

Gpt read_gpt(const std::string& folder) {
  const Config file = read_config(folder);
  const GptConfig config = gpt_config_in(file);
  const StateDict weights = gpt_weights_in(folder);
  check_shapes(file, weights,
               {{"wte.weight", {config.vocabulary, config.width}},
                {"wpe.weight", {config.context, config.width}},
                {"h." + std::to_string(config.layers - 1) + ".ln_1.weight", {config.width}}});
  Gpt network = nn::skip_init<Gpt>(config);
  load_weights(network, weights, folder);
  return network;
}

void write_gpt(const Gpt& network, std::optional<std::int64_t> end_of_text,
               const std::string& folder) {
  const GptConfig& config = network.config();
  const Json end = end_of_text ? Json(*end_of_text) : Json();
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
}

}  // namespace example
