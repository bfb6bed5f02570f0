#include "tokenizer.hpp"

#include <utility>

#include "framework/core/error.hpp"
#include "tokenizer/added_tokens.hpp"
#include "tokenizer/folder.hpp"
#include "tokenizer/lexicon.hpp"
#include "tokenizer/stages.hpp"
#include "tokenizer/unicode.hpp"

namespace example {
namespace tokenization {
namespace {

std::string read_chat_template(const Folder& folder, const Spec& settings) {
  if (const std::string* text = folder.text("chat_template.jinja")) return *text;
  const Spec spec = settings["chat_template"];
  if (!spec.is_list()) return spec.text_or("");
  for (const Spec& named : spec.items()) {
    if (named["name"].text() == "default") return named["template"].text();
  }
  return "";
}

/// transformers writes 1e30 for none.
std::optional<std::int64_t> read_max_length(const Spec& spec) {
  if (!spec || spec.number() < 1 || spec.number() > INT32_MAX) return std::nullopt;
  return static_cast<std::int64_t>(spec.number());
}

bool read_truncates_left(const Spec& pipeline, const Spec& settings) {
  const Spec side = settings["truncation_side"];
  return side ? side.text() == "left" : pipeline["truncation"]["direction"].text_or("") == "Left";
}

}  // namespace

/// The stages of a tokenizer, put together.
struct Pipeline {
  explicit Pipeline(const Folder& files)
      : Pipeline(files, files.pipeline(), files.json("tokenizer_config.json")) {}

  Pipeline(const Folder& files, const Spec& spec, const Spec& settings)
      : folder(files),
        model(files.model(spec)),
        lexicon(model->vocabulary(), files, spec, settings),
        normalize(read_normalizer(spec["normalizer"], settings, files.tokenizer_class())),
        pre_tokenize(read_pre_tokenizer(spec["pre_tokenizer"], settings, files.tokenizer_class())),
        single(spec["post_processor"], 1, lexicon.size()),
        pair(spec["post_processor"], 2, lexicon.size()),
        decoder(read_decoder(spec["decoder"])),
        truncates_left(read_truncates_left(spec, settings)),
        cleans_up(settings["clean_up_tokenization_spaces"].flag_or(false) &&
                  !decoder.is_byte_level),
        max_length(read_max_length(settings["model_max_length"])),
        chat_template(read_chat_template(files, settings)) {
    for (const auto& [id, token] : lexicon.added()) {
      if (token.normalized) {
        normalized_tokens.add(normalize(token.content), token);
      } else {
        raw_tokens.add(token.content, token);
      }
    }
  }

  /// The ids of a text alone, before the template.
  [[nodiscard]] Ids ids_of(std::string_view text, bool split_special_tokens) const {
    Ids ids;
    TextMap<std::pair<std::size_t, std::size_t>> earlier;  // where in `ids` a word first came
    const auto add_word = [&](std::string_view word) {
      if (const auto found = earlier.find(word); found != earlier.end()) {
        for (auto [i, end] = found->second; i < end; ++i) ids.push_back(ids[i]);
        return;
      }
      const std::size_t start = ids.size();
      model->encode(word, ids);
      earlier.try_emplace(std::string(word), start, ids.size());
    };
    const auto add_normalized = [&](std::string_view part) { pre_tokenize(part, add_word); };
    const auto add_raw = [&](std::string_view part) {
      normalized_tokens.split(normalize(part), split_special_tokens, ids, add_normalized);
    };

    // A byte-level vocabulary can spell a byte that is no UTF-8, as a word of its own.
    for (std::size_t done = 0; done < text.size(); ++done) {
      const std::size_t valid = valid_prefix(text.substr(done));
      raw_tokens.split(text.substr(done, valid), split_special_tokens, ids, add_raw);
      done += valid;
      if (done == text.size()) break;
      if (!decoder.is_byte_level) {
        throw ember::Error("encode: expected UTF-8, but byte " + std::to_string(done) + " of " +
                           in_quotes(with_replacement_characters(text)) + " is not");
      }
      add_word(spell_bytes(text.substr(done, 1)));
    }
    return ids;
  }

  /// None if the id has no token.
  [[nodiscard]] std::optional<std::string> bytes_of(std::int64_t id, bool is_first) const {
    if (const std::string* token = model->vocabulary().token_of(id))
      return decoder.bytes_of(*token, is_first);
    const auto added = lexicon.added().find(id);
    if (added == lexicon.added().end()) return std::nullopt;
    const std::string& content = added->second.content;
    return decoder.is_byte_level ? content : decoder.bytes_of(content, is_first);
  }

  Folder folder;
  std::unique_ptr<Model> model;
  Lexicon lexicon;
  TokenFinder raw_tokens;
  Normalizer normalize;
  TokenFinder normalized_tokens;
  PreTokenizer pre_tokenize;
  Template single;
  Template pair;
  Decoder decoder;
  bool truncates_left;
  bool cleans_up;
  std::optional<std::int64_t> max_length;
  std::string chat_template;
};

}  // namespace tokenization

Tokenizer::Tokenizer(const tokenization::Folder& folder)
    : pipeline_(std::make_shared<tokenization::Pipeline>(folder)) {}

Tokenizer Tokenizer::load(const std::string& folder) {
  return Tokenizer(tokenization::Folder::read(folder));
}

Tokenizer Tokenizer::of_characters(std::string_view text) {
  return Tokenizer(tokenization::Folder::of_characters(text));
}

void Tokenizer::save(const std::string& folder) const { pipeline_->folder.write(folder); }

Ids Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  const Ids ids = pipeline_->ids_of(text, options.split_special_tokens);
  return pipeline_->single.apply(ids, {}, options, pipeline_->truncates_left).ids;
}

EncodedPair Tokenizer::encode_pair(std::string_view first, std::string_view second,
                                   const EncodeOptions& options) const {
  return pipeline_->pair.apply(pipeline_->ids_of(first, options.split_special_tokens),
                               pipeline_->ids_of(second, options.split_special_tokens), options,
                               pipeline_->truncates_left);
}

std::string Tokenizer::decode(std::int64_t id) const {
  return pipeline_->bytes_of(id, false).value_or("");
}

std::string Tokenizer::decode(std::span<const std::int64_t> ids,
                              const DecodeOptions& options) const {
  std::string bytes;
  bool is_first = true;
  for (const std::int64_t id : ids) {
    if (options.skip_special_tokens && is_special(id)) continue;
    if (const auto more = pipeline_->bytes_of(id, is_first)) {
      bytes += *more;
      is_first = false;
    }
  }
  if (pipeline_->cleans_up) bytes = tokenization::with_spaces_cleaned_up(std::move(bytes));
  return tokenization::with_replacement_characters(bytes);
}

std::int64_t Tokenizer::size() const { return pipeline_->lexicon.size(); }

std::optional<std::int64_t> Tokenizer::id_of(std::string_view token) const {
  return pipeline_->lexicon.id_of(token);
}

bool Tokenizer::is_special(std::int64_t id) const {
  const auto& added = pipeline_->lexicon.added();
  return added.contains(id) && added.at(id).special;
}

std::optional<std::int64_t> Tokenizer::start_of_text() const {
  return pipeline_->lexicon.id_for("bos_token");
}

std::optional<std::int64_t> Tokenizer::end_of_text() const {
  return pipeline_->lexicon.id_for("eos_token");
}

std::optional<std::int64_t> Tokenizer::padding() const {
  return pipeline_->lexicon.id_for("pad_token");
}

std::optional<std::int64_t> Tokenizer::max_length() const { return pipeline_->max_length; }

const std::string& Tokenizer::chat_template() const { return pipeline_->chat_template; }

}  // namespace example
