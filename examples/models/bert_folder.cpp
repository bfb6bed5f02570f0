#include "bert_folder.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <string_view>
#include <utility>

#include "examples/support/text.hpp"
#include "model_folder.hpp"

namespace example {

using namespace ember;

namespace {

struct BertKind {
  BertFamily family;
  const char* architecture;
  const char* prefix;  ///< of the network's weights, in a model with a head
};

const BertKind& bert_kind_in(const Config& file) {
  static const std::map<std::string, BertKind> kinds{
      {"bert", {BertFamily::bert, "BertModel", "bert."}},
      {"distilbert", {BertFamily::distilbert, "DistilBertModel", "distilbert."}},
      {"roberta", {BertFamily::roberta, "RobertaModel", "roberta."}},
      {"mpnet", {BertFamily::mpnet, "MPNetModel", "mpnet."}}};
  const auto type = file.get<std::string>("model_type");
  if (!kinds.contains(type)) {
    file.refuse("model_type is \"" + type.substr(0, 40) +
                "\", but only bert, distilbert, roberta and mpnet are supported");
  }
  return kinds.at(type);
}

BertConfig bert_config_in(const Config& file, BertFamily family) {
  const bool distilled = family == BertFamily::distilbert;
  const bool has_types = family == BertFamily::bert || family == BertFamily::roberta;
  const char* activation = distilled ? "activation" : "hidden_act";
  const auto gelu_name = file.get<std::string>(activation, "gelu");
  const bool is_tanh = gelu_name == "gelu_new" || gelu_name == "gelu_pytorch_tanh";
  if (!is_tanh) file.expect(activation, "gelu");
  file.expect("position_embedding_type", "absolute");
  file.expect("is_decoder", false);
  const BertConfig config{
      .family = family,
      .vocabulary = file.count("vocab_size"),
      .positions = file.count("max_position_embeddings"),
      .token_types = has_types ? file.count("type_vocab_size") : 0,
      .width = file.count(distilled ? "dim" : "hidden_size"),
      .inner_width = file.count(distilled ? "hidden_dim" : "intermediate_size"),
      .layers = file.count(distilled ? "n_layers" : "num_hidden_layers"),
      .heads = file.count(distilled ? "n_heads" : "num_attention_heads"),
      .padding_id = family == BertFamily::mpnet
                        ? 1
                        : file.get<std::int64_t>("pad_token_id", family == BertFamily::roberta),
      .activation = is_tanh ? GeluForm::tanh : GeluForm::exact,
      .dropout = file.get(distilled ? "dropout" : "hidden_dropout_prob", 0.1),
      .attention_dropout =
          file.get(distilled ? "attention_dropout" : "attention_probs_dropout_prob", 0.1),
      .eps = distilled ? 1e-12 : file.get("layer_norm_eps", 1e-12)};
  if (config.padding_id < 0 || config.padding_id >= config.vocabulary || config.context() < 1)
    file.refuse("pad_token_id is outside the vocabulary or the positions");
  if (config.width % config.heads != 0) file.refuse("the heads do not divide the width");
  return config;
}

/// A key of `Bert::state_dict`, as transformers has it.
std::string published_bert_key(const std::string& key, BertFamily family) {
  static const std::map<std::string, const char*> outer{
      {"words", "embeddings.word_embeddings"},
      {"positions", "embeddings.position_embeddings"},
      {"types", "embeddings.token_type_embeddings"},
      {"norm", "embeddings.LayerNorm"},
      {"distances", "encoder.relative_attention_bias"}};
  // In BERT and RoBERTa, in DistilBERT, and in MPNet.
  static const std::map<std::string, std::array<const char*, 3>> in_layer{
      {"query", {"attention.self.query", "attention.q_lin", "attention.attn.q"}},
      {"key", {"attention.self.key", "attention.k_lin", "attention.attn.k"}},
      {"value", {"attention.self.value", "attention.v_lin", "attention.attn.v"}},
      {"mix", {"attention.output.dense", "attention.out_lin", "attention.attn.o"}},
      {"attention_norm", {"attention.output.LayerNorm", "sa_layer_norm", "attention.LayerNorm"}},
      {"up", {"intermediate.dense", "ffn.lin1", "intermediate.dense"}},
      {"down", {"output.dense", "ffn.lin2", "output.dense"}},
      {"output_norm", {"output.LayerNorm", "output_layer_norm", "output.LayerNorm"}}};

  const std::size_t first = key.find('.');
  const std::size_t last = key.rfind('.');
  if (first == last) return outer.at(key.substr(0, last)) + key.substr(last);
  const std::size_t name = key.find('.', first + 1) + 1;  // in "layers.0.query.weight"
  const bool distilled = family == BertFamily::distilbert;
  const std::size_t column = distilled ? 1 : family == BertFamily::mpnet ? 2 : 0;
  return (distilled ? "transformer.layer" : "encoder.layer") + key.substr(first, name - first) +
         in_layer.at(key.substr(name, last - name))[column] + key.substr(last);
}

/// Without a head's prefix, and without the names that came from TensorFlow.
StateDict read_bert_weights(const std::string& folder, std::string_view prefix) {
  StateDict weights;
  for (const auto& [stored, weight] : read_weights(folder)) {
    std::string key = stored.substr(stored.starts_with(prefix) ? prefix.size() : 0);
    if (key.ends_with(".gamma")) key.replace(key.rfind('.'), key.size(), ".weight");
    if (key.ends_with(".beta")) key.replace(key.rfind('.'), key.size(), ".bias");
    weights[key] = weight;
  }
  return weights;
}

/// Catches a mistaken size before a network of that size is built.
void check_bert_sizes(const BertConfig& config, const StateDict& weights, const Config& file) {
  const auto key = [&](const std::string& name) {
    return published_bert_key(name + ".weight", config.family);
  };
  const auto up = [&](std::int64_t layer) {
    return key("layers." + std::to_string(layer) + ".up");
  };
  std::map<std::string, Shape> shapes{{key("words"), {config.vocabulary, config.width}},
                                      {key("positions"), {config.positions, config.width}},
                                      {up(config.layers - 1), {config.inner_width, config.width}}};
  if (config.token_types > 0) shapes[key("types")] = {config.token_types, config.width};
  check_shapes(file, weights, shapes);
  if (weights.contains(up(config.layers)))
    file.refuse("its sizes are not those of the weights, which have more layers");
}

}  // namespace

PretrainedBert::PretrainedBert(Bert loaded, std::string config, StateDict pooler)
    : network(std::move(loaded)), config_(std::move(config)), pooler_(std::move(pooler)) {}

PretrainedBert PretrainedBert::load(const std::string& folder) {
  const Config file = read_config(folder);
  const BertKind& kind = bert_kind_in(file);
  const BertConfig config = bert_config_in(file, kind.family);
  StateDict published = read_bert_weights(folder, kind.prefix);
  check_bert_sizes(config, published, file);

  auto network = nn::skip_init<Bert>(config);
  StateDict weights;
  for (const auto& [key, unset] : network.state_dict()) {
    const std::string name = published_bert_key(key, config.family);
    if (!published.contains(name)) file.refuse("the weights that go with it lack " + name);
    check_floats(published.at(name), name, folder);
    weights[key] = published.extract(name).mapped();
  }
  for (const auto& [name, unused] : published) {
    const bool is_inside = name.starts_with("embeddings.") || name.starts_with("encoder.") ||
                           name.starts_with("transformer.");
    // Older files also hold two constants.
    if (is_inside && name != "embeddings.position_ids" && name != "embeddings.token_type_ids")
      file.refuse("the weights also have " + one_line(name, 100) + ", which is not supported");
  }
  load_weights(network, weights, folder);
  network.eval();

  std::erase_if(published, [](const auto& entry) { return !entry.first.starts_with("pooler."); });
  Json kept = file.json();
  kept["architectures"] = Json::array({kind.architecture});
  return {std::move(network), kept.dump(), std::move(published)};
}

void PretrainedBert::save(const std::string& folder) const {
  const DType dtype = network.parameters().front().dtype();
  StateDict weights;
  for (const auto& [key, weight] : pooler_) weights[key] = weight.to(dtype);
  for (const auto& [key, weight] : network.state_dict())
    weights[published_bert_key(key, network.config().family)] = weight;
  Json config = Json::parse(config_);
  config["dtype"] = config["torch_dtype"] = to_string(dtype);
  write_model(config, weights, folder);
}

}  // namespace example
