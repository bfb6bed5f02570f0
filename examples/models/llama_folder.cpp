#include "llama_folder.hpp"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <numbers>
#include <utility>

#include "examples/support/files.hpp"
#include "examples/support/text.hpp"
#include "model_folder.hpp"

namespace example {

using namespace ember;

namespace {

constexpr const char* table_key = "embed_tokens.weight";
constexpr const char* head_key = "lm_head.weight";

double above_zero(const Config& file, const std::string& key) {
  const auto value = file.get<double>(key);
  if (value <= 0) file.refuse("expected " + key + " above 0, but it is " + Json(value).dump());
  return value;
}

/// transformers 4 wrote `rope_theta` and `rope_scaling`. Version 5 has both in `rope_parameters`.
std::vector<double> rotary_frequencies(const Config& file, const LlamaConfig& config) {
  const bool is_old = file.has("rope_scaling") && !file.json().at("rope_scaling").empty();
  const char* const name = is_old ? "rope_scaling" : "rope_parameters";
  const Config rope = file.has(name) ? file.section(name) : file;
  for (const Config* place : {&file, &rope}) place->expect("partial_rotary_factor", 1);
  file.expect("rope_interleaved", false);

  const Config& with_theta = rope.has("rope_theta") ? rope : file;
  const double theta = with_theta.has("rope_theta") ? above_zero(with_theta, "rope_theta") : 1e4;
  std::vector<double> frequencies(config.head_width / 2);
  for (std::int64_t i = 0; i < config.head_width / 2; ++i)
    frequencies[i] = std::pow(theta, -2.0 * i / config.head_width);

  const auto type = rope.get("rope_type", rope.get<std::string>("type", "default"));
  // Dynamic scaling begins only past max_position_embeddings, which is never reached here.
  if (type == "default" || type == "dynamic") return frequencies;
  if (type != "linear" && type != "llama3") {
    file.refuse("rope_type is \"" + one_line(type, 40) +
                "\", but only default, linear, dynamic and llama3 are supported");
  }
  const double factor = above_zero(rope, "factor");
  if (type == "linear") {
    for (double& frequency : frequencies) frequency /= factor;
    return frequencies;
  }
  // Llama 3 slows only the waves that are long beside the context that it was first trained on.
  const char* const original = "original_max_position_embeddings";
  const double first_context = above_zero(file.has(original) ? file : rope, original);
  const double low = above_zero(rope, "low_freq_factor");
  const double high = above_zero(rope, "high_freq_factor");
  if (high <= low) file.refuse("expected high_freq_factor above low_freq_factor");
  for (double& frequency : frequencies) {
    const double turns = first_context * frequency / (2 * std::numbers::pi);
    frequency *= std::lerp(1 / factor, 1.0, std::clamp((turns - low) / (high - low), 0.0, 1.0));
  }
  return frequencies;
}

/// All but the frequencies.
LlamaConfig llama_config_in(const Config& file) {
  const auto type = file.get<std::string>("model_type");
  if (type != "llama" && type != "mistral" && type != "qwen2") {
    file.refuse("model_type is \"" + one_line(type, 40) +
                "\", but only gpt2, llama, mistral and qwen2 are supported");
  }
  if (file.has("quantization_config"))
    file.refuse("quantization_config is not supported; take the model with float weights");
  file.expect("hidden_act", "silu");
  file.expect("use_sliding_window", false);

  const auto count_or = [&](const char* key, std::int64_t otherwise) {
    return file.has(key) ? file.count(key) : otherwise;
  };
  LlamaConfig config{.vocabulary = file.count("vocab_size"),
                     .context = file.count("max_position_embeddings"),
                     .width = file.count("hidden_size"),
                     .hidden_width = file.count("intermediate_size"),
                     .layers = file.count("num_hidden_layers"),
                     .heads = file.count("num_attention_heads"),
                     .eps = file.has("rms_norm_eps") ? above_zero(file, "rms_norm_eps") : 1e-6,
                     .attention_dropout = file.get("attention_dropout", 0.0),
                     .tied = file.get("tie_word_embeddings", false)};
  config.key_heads = count_or("num_key_value_heads", config.heads);
  config.head_width = count_or("head_dim", config.width / config.heads);
  if (config.heads % config.key_heads != 0)
    file.refuse("num_attention_heads is no multiple of num_key_value_heads");
  if (config.head_width % 2 != 0)
    file.refuse("expected an even head_dim, but it is " + std::to_string(config.head_width));

  if (type == "llama") {
    config.query_key_value_bias = config.output_bias = file.get("attention_bias", false);
    config.mlp_bias = file.get("mlp_bias", false);
  } else if (type == "qwen2") {
    config.query_key_value_bias = true;
  } else {
    // Mistral's window never slides if it holds the whole context. A null means that it has none.
    const std::int64_t otherwise = file.json().contains("sliding_window") ? config.context : 4096;
    config.context = std::min(config.context, count_or("sliding_window", otherwise));
  }
  return config;
}

/// Under the network's names. Older files also hold the frequencies.
StateDict llama_weights_in(const std::string& folder) {
  const std::string prefix = "model.";
  StateDict weights;
  for (const auto& [key, weight] : read_weights(folder)) {
    if (!key.ends_with("rotary_emb.inv_freq"))
      weights[key.substr(key.starts_with(prefix) ? prefix.size() : 0)] = weight;
  }
  return weights;
}

/// A tied table may be stored under either name, or both. As in transformers, two that differ are
/// not tied.
bool tie(StateDict& weights) {
  if (!weights.contains(head_key)) return true;
  const Variable& head = weights.at(head_key);
  const Variable& table = weights.try_emplace(table_key, head).first->second;
  if (table.shape() != head.shape() || any(table != head).item<bool>()) return false;
  weights.erase(head_key);
  return true;
}

/// The state of a quantized network. Each matrix is let go as soon as it has its codes.
StateDict in_eight_bits(StateDict weights) {
  const auto codes_of = [](const std::string& key, const Variable& weight) {
    if (key == table_key) {
      const auto table = nn::EmbeddingBag::from_pretrained(weight);
      return nn::QuantizedEmbeddingBag::from_float(table).state_dict();
    }
    nn::Linear layer(0, 0, {.bias = false});
    layer.weight = weight;
    return nn::QuantizedLinear::from_float(layer).state_dict();
  };
  StateDict state;
  for (auto& [key, weight] : weights) {
    if (weight.dim() != 2) {
      state[key] = weight;
      continue;
    }
    for (const auto& [name, value] : codes_of(key, std::exchange(weight, {})))
      state[key.substr(0, key.rfind('.') + 1) + name] = value;
  }
  return state;
}

}  // namespace

Llama read_llama(const std::string& folder, DType dtype, bool quantized) {
  const Config file = read_config(folder);
  LlamaConfig config = llama_config_in(file);
  config.dtype = dtype;
  config.quantized = quantized;

  StateDict weights = llama_weights_in(folder);
  config.tied = config.tied && tie(weights);
  const std::string last = "layers." + std::to_string(config.layers - 1);
  check_shapes(
      file, weights,
      {{table_key, {config.vocabulary, config.width}},
       {last + ".self_attn.q_proj.weight", {config.heads * config.head_width, config.width}},
       {last + ".self_attn.k_proj.weight", {config.key_heads * config.head_width, config.width}},
       {last + ".mlp.up_proj.weight", {config.hidden_width, config.width}}});
  config.frequencies = rotary_frequencies(file, config);
  if (quantized) {
    if (config.tied) weights[head_key] = weights.at(table_key);
    weights = in_eight_bits(std::move(weights));
  }
  Llama network = nn::skip_init<Llama>(config);
  load_weights(network, weights, folder);
  return network;
}

LlamaSettings read_llama_settings(const std::string& folder) {
  const Config config = read_config(folder);
  const std::string path = folder + "/generation_config.json";
  const bool has_own = std::filesystem::exists(path);
  const Config generation = has_own ? Config(path) : config;

  const char* const key = "eos_token_id";
  const Config& file = generation.has(key) ? generation : config;
  const bool is_one = file.has(key) && !file.json().at(key).is_array();
  const auto stops = is_one ? std::vector{file.get<std::int64_t>(key)}
                            : file.get(key, std::vector<std::int64_t>());
  const Json made = {{key, file.get(key, Json())}};
  return {config.json().dump(), (has_own ? generation.json() : made).dump(2), stops};
}

void write_llama(const Llama& network, const LlamaSettings& settings, const std::string& folder) {
  if (network.config().quantized) throw Error(folder + ": a model in 8 bits cannot be saved");
  StateDict weights;
  for (const auto& [key, weight] : network.state_dict())
    weights[key == head_key ? key : "model." + key] = weight;
  Json config = Json::parse(settings.config);
  config["tie_word_embeddings"] = network.config().tied;
  config["dtype"] = config["torch_dtype"] = to_string(weights.at("model.norm.weight").dtype());
  write_model(config, weights, folder);
  write_file(folder + "/generation_config.json", settings.generation_config + '\n');
}

}  // namespace example
