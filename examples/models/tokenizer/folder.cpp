#include "folder.hpp"

#include <cstdio>
#include <filesystem>
#include <iomanip>
#include <set>
#include <sstream>

#include "examples/support/files.hpp"
#include "examples/support/text.hpp"
#include "framework/core/error.hpp"
#include "framework/data/text_file.hpp"
#include "unicode.hpp"

namespace example::tokenization {
namespace {

constexpr std::string_view gpt2_stages = R"({
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
  "decoder": {"type": "ByteLevel"}})";

std::optional<std::string> text_if_there(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::exists(std::filesystem::symlink_status(path, ignored))) return std::nullopt;
  return ember::data::read_text(path, {.encoding = "UTF-8"});
}

}  // namespace

Folder Folder::read(const std::string& path) {
  Folder folder;
  folder.path_ = path;
  for (const char* name : tokenizer_files) {
    if (auto text = text_if_there(path + '/' + name)) folder.texts_[name] = std::move(*text);
  }
  const std::string config = path + "/config.json";
  const Spec model_type = Spec::parse(text_if_there(config).value_or("{}"), config)["model_type"];
  folder.model_type_ = model_type.text_or("");
  if (folder.texts_.contains("tokenizer.json")) return folder;
  if (!folder.texts_.contains("vocab.json") || !folder.texts_.contains("merges.txt")) {
    throw ember::Error(path +
                       " is no folder with a tokenizer.json, or a vocab.json and a merges.txt");
  }

  // Without tokenizer.json, only the name of a class or a model says what the stages are.
  const Spec settings = folder.json("tokenizer_config.json");
  const Spec kind = settings["tokenizer_class"] ? settings["tokenizer_class"] : model_type;
  if (kind && kind.text() != "gpt2" && !kind.text().starts_with("GPT2Tokenizer"))
    kind.unsupported("GPT-2's, or a tokenizer.json");
  for (const char* setting : {"add_bos_token", "add_eos_token"}) {
    if (settings[setting].flag_or(false))
      settings[setting].unsupported("false, or a tokenizer.json");
  }
  folder.texts_.try_emplace("tokenizer_config.json", R"({"tokenizer_class": "GPT2Tokenizer"})");
  return folder;
}

Folder Folder::of_characters(std::string_view text) {
  std::set<std::string_view> characters;
  while (!text.empty()) characters.insert(take_character(text).first);

  Vocabulary vocabulary;
  for (int byte = 0; byte < 256; ++byte)
    vocabulary.add(spell_bytes(std::string(1, static_cast<char>(byte))), byte);
  std::string merges = "#version: 0.2\n";
  for (const std::string_view character : characters) {
    for (std::size_t size = 1; size < character.size(); ++size) {
      const std::string start = spell_bytes(character.substr(0, size));
      const std::string byte = spell_bytes(character.substr(size, 1));
      if (vocabulary.id_of(start + byte)) continue;
      vocabulary.add(start + byte, vocabulary.size());
      merges.append(start).append(" ").append(byte).append("\n");
    }
  }
  // No spelling has a control character, so std::quoted makes a JSON string of it.
  std::ostringstream ids;
  for (std::int64_t id = 0; id < vocabulary.size(); ++id)
    ids << (id == 0 ? '{' : ',') << std::quoted(*vocabulary.token_of(id)) << ':'
        << std::to_string(id);

  Folder folder;
  folder.texts_ = {
      {"vocab.json", ids.str() + '}'},
      {"merges.txt", merges},
      {"tokenizer_config.json", R"({"tokenizer_class": "GPT2Tokenizer", )"
                                R"("bos_token": null, "eos_token": null, "unk_token": null})"}};
  return folder;
}

void Folder::write(const std::string& path) const {
  make_folder(path);
  for (const auto& [name, contents] : texts_)
    write_file(std::filesystem::path(path) / name, contents);
  // Nothing else that is left there is read beside these files.
  std::vector<const char*> read = {"tokenizer.json", "tokenizer_config.json",
                                   "chat_template.jinja"};
  if (!json("tokenizer_config.json")["added_tokens_decoder"])
    read.insert(read.end(), {"special_tokens_map.json", "added_tokens.json"});
  for (const char* name : read) {
    const std::string stale = path + '/' + name;
    std::error_code error;
    if (!texts_.contains(name) && std::filesystem::remove(stale, error))
      std::fprintf(stderr, "removed %s, which would change the saved tokenizer\n", stale.c_str());
    if (error) throw ember::Error("cannot remove " + stale + ": " + error.message());
  }
}

const std::string* Folder::text(const std::string& name) const {
  const auto found = texts_.find(name);
  return found == texts_.end() ? nullptr : &found->second;
}

Spec Folder::json(const std::string& name) const {
  const std::string* contents = text(name);
  return Spec::parse(contents ? std::string_view(*contents) : "{}", path_ + '/' + name);
}

std::string Folder::tokenizer_class() const {
  if (model_type_ == "mistral") return generic_class;
  if (model_type_ == "qwen2") return "Qwen2Tokenizer";
  std::string name = json("tokenizer_config.json")["tokenizer_class"].text_or("");
  if (name.ends_with("Fast")) name.resize(name.size() - 4);
  if (name == "PreTrainedTokenizer") return generic_class;
  if (name.empty() && model_type_ == "gpt2") return "GPT2Tokenizer";
  if (name.empty() && model_type_ == "roberta") return "RobertaTokenizer";
  if (name.empty() && model_type_ == "bert") return "BertTokenizer";
  return name;
}

Spec Folder::pipeline() const {
  return text("tokenizer.json") ? json("tokenizer.json") : Spec::parse(gpt2_stages, path_);
}

std::unique_ptr<Model> Folder::model(const Spec& pipeline) const {
  if (!text("tokenizer.json"))
    return read_bpe(json("vocab.json"), *text("merges.txt"), path_ + "/merges.txt");
  const Spec spec = pipeline["model"];
  if (!spec) spec.refuse("it has no model");
  // Older files leave the type to be told from the other keys.
  const std::string type = spec["type"].text_or(spec["merges"]                     ? "BPE"
                                                : spec["max_input_chars_per_word"] ? "WordPiece"
                                                : spec["vocab"].is_list()          ? "Unigram"
                                                                                   : "WordLevel");
  if (type == "BPE") return read_bpe(spec);
  if (type == "WordPiece") return read_word_piece(spec);
  spec.refuse("model " + in_quotes(type) + " is not supported; expected BPE or WordPiece");
}

}  // namespace example::tokenization
