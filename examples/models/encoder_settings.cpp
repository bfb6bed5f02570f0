#include "encoder_settings.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <span>

#include "examples/support/files.hpp"
#include "model_folder.hpp"

namespace example {

using namespace ember;

namespace {

// In the order of the enums. Older files have a flag for each way of pooling.
constexpr std::array pooling_names{"cls", "max", "mean", "mean_sqrt_len_tokens"};
constexpr std::array pooling_flags{"pooling_mode_cls_token", "pooling_mode_max_tokens",
                                   "pooling_mode_mean_tokens", "pooling_mode_mean_sqrt_len_tokens"};
constexpr std::array similarity_names{"cosine", "dot", "euclidean", "manhattan"};
constexpr std::array sentence_modules{"Transformer", "Pooling", "Normalize"};

template <class Enum>
Enum choice_named(const std::string& name, std::span<const char* const> names, const Config& file) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) file.refuse('"' + name.substr(0, 40) + "\" is not supported");
  return static_cast<Enum>(found - names.begin());
}

std::vector<Pooling> pooling_in(const Config& file) {
  file.expect("include_prompt", true);
  std::vector<Pooling> modes;
  if (file.has("pooling_mode")) {
    for (const Json& name : file.json().at("pooling_mode")) {  // one name, or a list
      if (!name.is_string()) file.refuse("pooling_mode has the wrong type");
      modes.push_back(choice_named<Pooling>(name, pooling_names, file));
    }
  } else {
    file.expect("pooling_mode_weightedmean_tokens", false);
    file.expect("pooling_mode_lasttoken", false);
    for (std::size_t i = 0; i < pooling_flags.size(); ++i)
      if (file.get(pooling_flags[i], false)) modes.push_back(static_cast<Pooling>(i));
  }
  return modes.empty() ? std::vector{Pooling::mean} : modes;
}

/// The subfolder of each module, once they are known to be the first few of `sentence_modules`.
std::vector<std::string> module_paths_in(const std::string& path) {
  std::vector<std::string> paths;
  try {
    const Json modules = Json::parse(data::read_text(path, {.encoding = "UTF-8"}));
    for (const Json& module : modules) {
      const std::string type = module.at("type");
      const std::string name = type.substr(type.rfind('.') + 1);
      if (paths.size() == sentence_modules.size() || name != sentence_modules[paths.size()] ||
          !type.starts_with("sentence_transformers.")) {
        throw Error(path + ": it has the module " + type.substr(0, 80) +
                    ", but only Transformer, Pooling and Normalize are supported, in that order");
      }
      paths.push_back(module.at("path"));
    }
  } catch (const Json::exception&) {
    throw Error(path + ": expected a JSON list of objects, each with a type and a path");
  }
  if (paths.size() < 2) throw Error(path + ": it has no Pooling module");
  if (!paths[0].empty()) throw Error(path + ": expected the Transformer in the folder itself");
  return paths;
}

bool is_there(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

void write_settings_file(const std::string& path, const Json& json) {
  write_file(path, json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n');
}

}  // namespace

EncoderSettings EncoderSettings::load(const std::string& folder) {
  EncoderSettings settings;
  settings.has_modules = is_there(folder + "/modules.json");
  if (!settings.has_modules) return settings;
  const std::vector<std::string> paths = module_paths_in(folder + "/modules.json");
  settings.pooling = pooling_in(Config(folder + '/' + paths[1] + "/config.json"));
  settings.normalize = paths.size() > 2;

  if (const std::string path = folder + "/sentence_bert_config.json"; is_there(path)) {
    const Config file(path);
    file.expect("transformer_task", "feature-extraction");
    if (file.has("max_seq_length")) settings.max_length = file.count("max_seq_length");
    settings.lower_case = file.get("do_lower_case", false);
  }
  if (const std::string path = folder + "/config_sentence_transformers.json"; is_there(path)) {
    const Config file(path);
    file.expect("model_type", "SentenceTransformer");
    if (file.has("truncate_dim")) file.refuse("truncate_dim is not supported");
    const auto similarity = file.get<std::string>("similarity_fn_name", "cosine");
    settings.similarity = choice_named<Similarity>(similarity, similarity_names, file);
    settings.prompts = file.get("prompts", settings.prompts);
    settings.default_prompt_name = file.get<std::string>("default_prompt_name", "");
    if (const std::string& name = settings.default_prompt_name; !name.empty()) {
      if (!settings.prompts.contains(name) && name != "query" && name != "document")
        file.refuse("default_prompt_name is \"" + name.substr(0, 40) + "\", which prompts lacks");
      // sentence-transformers' `encode` puts it before every text. A model that has prompts for
      // the two roles is meant for `encode_query` and `encode_document`, which ignore it.
      if (settings.query_prompt().empty() && settings.document_prompt().empty())
        settings.prompts["query"] = settings.prompts["document"] = settings.prompts[name];
    }
  }
  return settings;
}

void EncoderSettings::save(const std::string& folder, std::int64_t width) const {
  // In the older form where that can say it, since every version reads that.
  Json modules = Json::array();
  for (std::size_t i = 0; i < (normalize ? 3U : 2U); ++i) {
    const std::string name = sentence_modules[i];
    modules.push_back({{"idx", i},
                       {"name", std::to_string(i)},
                       {"path", i == 0 ? "" : std::to_string(i) + '_' + name},
                       {"type", "sentence_transformers.models." + name}});
  }
  Json modes{{"word_embedding_dimension", width}};
  if (std::ranges::adjacent_find(pooling, std::greater_equal()) == pooling.end()) {
    for (std::size_t i = 0; i < pooling_flags.size(); ++i)
      modes[pooling_flags[i]] = std::ranges::count(pooling, static_cast<Pooling>(i)) > 0;
  } else {
    for (const Pooling mode : pooling)
      modes["pooling_mode"].push_back(pooling_names[static_cast<std::size_t>(mode)]);
  }
  make_folder(folder + "/1_Pooling");
  write_settings_file(folder + "/1_Pooling/config.json", modes);
  write_settings_file(folder + "/modules.json", modules);
  write_settings_file(folder + "/sentence_bert_config.json",
                      {{"max_seq_length", max_length}, {"do_lower_case", lower_case}});
  write_settings_file(
      folder + "/config_sentence_transformers.json",
      {{"prompts", prompts},
       {"default_prompt_name", default_prompt_name.empty() ? Json() : Json(default_prompt_name)},
       {"similarity_fn_name", similarity_names[static_cast<std::size_t>(similarity)]}});
}

std::string EncoderSettings::query_prompt() const {
  return prompts.contains("query") ? prompts.at("query") : "";
}

std::string EncoderSettings::document_prompt() const {
  for (const char* name : {"document", "passage", "corpus"})
    if (prompts.contains(name) && !prompts.at(name).empty()) return prompts.at(name);
  return "";
}

}  // namespace example
