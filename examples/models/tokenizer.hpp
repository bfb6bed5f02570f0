#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace example {

namespace tokenization {
class Folder;
struct Pipeline;
}  // namespace tokenization

using Ids = std::vector<std::int64_t>;

struct EncodeOptions {
  /// Adds what the model expects around a text, such as BERT's [CLS] and [SEP].
  bool add_special_tokens = true;
  /// Cuts the text so that there are at most this many ids, the added ones included.
  std::optional<std::int64_t> max_length = std::nullopt;
  /// Reads a special token's spelling as ordinary text, so that users' text cannot forge one.
  bool split_special_tokens = false;
};

struct DecodeOptions {
  bool skip_special_tokens = false;
};

/// Two texts as one input.
struct EncodedPair {
  Ids ids;
  Ids type_ids;  ///< For each id, the text that it belongs to, as the model numbers them.
};

/// Turns UTF-8 text into a model's ids and back as transformers does, by byte-level BPE or
/// WordPiece. Copies are cheap, and threads may share one.
class Tokenizer {
 public:
  /// Reads a model's tokenizer.json, or else its vocab.json and merges.txt, with the settings in
  /// tokenizer_config.json. A component that is not supported is refused by name.
  [[nodiscard]] static Tokenizer load(const std::string& folder);
  /// One that has a token for each character of the text, and spells other characters in bytes.
  [[nodiscard]] static Tokenizer of_characters(std::string_view text);
  /// Writes files that `load` and transformers open. The folder is made if it is not there.
  void save(const std::string& folder) const;

  [[nodiscard]] Ids encode(std::string_view text, const EncodeOptions& options = {}) const;
  /// To fit `max_length`, the longer text is cut first.
  [[nodiscard]] EncodedPair encode_pair(std::string_view first, std::string_view second,
                                        const EncodeOptions& options = {}) const;

  /// The bytes that a token adds to a text, which may be only part of a character. An id without a
  /// token adds none.
  [[nodiscard]] std::string decode(std::int64_t id) const;
  /// The text, with U+FFFD for bytes that make no character.
  [[nodiscard]] std::string decode(std::span<const std::int64_t> ids,
                                   const DecodeOptions& options = {}) const;

  /// One more than the greatest id.
  [[nodiscard]] std::int64_t size() const;
  /// The id of a token as the vocabulary spells it, such as "<|im_end|>" or "##ing".
  [[nodiscard]] std::optional<std::int64_t> id_of(std::string_view token) const;
  /// Whether the id is a marker, such as [SEP], and not text.
  [[nodiscard]] bool is_special(std::int64_t id) const;

  /// The `bos_token`, if there is one.
  [[nodiscard]] std::optional<std::int64_t> start_of_text() const;
  /// The `eos_token`, which stands between documents or ends a turn, if there is one.
  [[nodiscard]] std::optional<std::int64_t> end_of_text() const;
  /// The `pad_token`, if there is one.
  [[nodiscard]] std::optional<std::int64_t> padding() const;
  /// The `model_max_length`, if there is one. `encode` does not apply it by itself.
  [[nodiscard]] std::optional<std::int64_t> max_length() const;
  /// The Jinja source that lays out a conversation. It is empty if the model has none.
  [[nodiscard]] const std::string& chat_template() const;

 private:
  explicit Tokenizer(const tokenization::Folder& folder);

  std::shared_ptr<const tokenization::Pipeline> pipeline_;
};

}  // namespace example
