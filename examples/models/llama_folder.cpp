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
StoredWeights llama_weights_in(const std::string& folder) {
  const std::string prefix = "model.";
  StoredWeights weights;
  for (const auto& [key, weight] : open_weights(folder)) {
    if (!key.ends_with("rotary_emb.inv_freq"))
      weights.insert_or_assign(key.substr(key.starts_with(prefix) ? prefix.size() : 0), weight);
  }
  return weights;
}

/// A tied table may be stored under either name, or both. As in transformers, two that differ are
/// not tied.
bool tie(StoredWeights& weights) {
  if (!weights.contains(head_key)) return true;
  const StoredWeight& head = weights.at(head_key);
  const StoredWeight& table = weights.try_emplace(table_key, head).first->second;
  if (table.shape() != head.shape() || table.shape().size() != 2) return false;
  bool same = true;
  table.for_each_slab([&](std::int64_t first, const Variable& rows) {
    same = same && all(rows == head.rows(first, rows.size(0))).item<bool>();
  });
  if (same) weights.erase(head_key);
  return same;
}

/// The key of another tensor of the same layer.
std::string sibling(const std::string& key, const std::string& name) {
  return key.substr(0, key.rfind('.') + 1) + name;
}

/// Rows of a matrix as the state of a quantized layer. No row's codes depend on another row.
StateDict in_eight_bits(const Variable& rows, bool is_table) {
  if (is_table) {
    const auto table = nn::EmbeddingBag::from_pretrained(rows);
    return nn::QuantizedEmbeddingBag::from_float(table).state_dict();
  }
  nn::Linear layer(0, 0, {.bias = false});
  layer.weight = rows;
  return nn::QuantizedLinear::from_float(layer).state_dict();
}

/// Fills the network a slab at a time, so that it needs little more memory than its own.
void stream_weights(const Llama& network, StoredWeights weights, const Config& file,
                    const std::string& folder) {
  const StateDict state = network.state_dict();
  std::map<std::string, Shape> shapes;
  for (const auto& [key, target] : state) {
    if (!key.ends_with(".scale_offset"))
      shapes[key.ends_with(".codes") ? sibling(key, "weight") : key] = target.shape();
  }
  check_shapes(file, weights, shapes);
  for (const auto& [key, weight] : weights) {
    if (!shapes.contains(key))
      file.refuse("the weights also have " + one_line(key, 100) + ", which it has no place for");
  }
  for (; !weights.empty(); weights.erase(weights.begin())) {
    const std::string& key = weights.begin()->first;
    weights.begin()->second.for_each_slab([&](std::int64_t first, const Variable& rows) {
      check_floats(rows, key, folder);
      const auto fill = [&](const std::string& name, const Variable& values) {
        state.at(name).narrow(0, first, rows.size(0)).copy_(values);
      };
      if (state.contains(key)) return fill(key, rows);
      for (const auto& [name, values] : in_eight_bits(rows, key == table_key))
        fill(sibling(key, name), values);
    });
  }
}

}  // namespace

Llama read_llama(const std::string& folder, DType dtype, bool quantized) {
  const Config file = read_config(folder);
  LlamaConfig config = llama_config_in(file);
  config.dtype = dtype;
  config.quantized = quantized;

  StoredWeights weights = llama_weights_in(folder);
  config.tied = config.tied && tie(weights);
  const std::string last = "layers." + std::to_string(config.layers - 1);
  check_shapes(
      file, weights,
      {{table_key, {config.vocabulary, config.width}},
       {last + ".self_attn.q_proj.weight", {config.heads * config.head_width, config.width}},
       {last + ".self_attn.k_proj.weight", {config.key_heads * config.head_width, config.width}},
       {last + ".mlp.up_proj.weight", {config.hidden_width, config.width}}});
  config.frequencies = rotary_frequencies(file, config);
  if (quantized && config.tied) weights.emplace(head_key, weights.at(table_key));
  Llama network = nn::skip_init<Llama>(config);
  stream_weights(network, std::move(weights), file, folder);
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
