#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace example {

using Ids = std::vector<std::int64_t>;

/// GPT-2's byte-pair encoding. Text is cut into words, each word into bytes, and neighbours are
/// merged by a list of rules, the earlier first.
class Tokenizer {
 public:
  /// From the entries of a `vocab.json` and the text of a `merges.txt`.
  Tokenizer(std::map<std::string, std::int64_t> vocabulary, std::string merges);
  /// One that has a token for each character of the text, and spells other characters in bytes.
  [[nodiscard]] static Tokenizer of_characters(std::string_view text);

  [[nodiscard]] Ids encode(std::string_view text) const;
  /// A token's bytes, which may be only part of a character.
  [[nodiscard]] std::string decode(std::int64_t id) const;

  /// One more than the greatest id.
  [[nodiscard]] std::int64_t size() const { return bytes_.rbegin()->first + 1; }
  /// The token that stands between documents, if there is one.
  [[nodiscard]] std::optional<std::int64_t> end_of_text() const;

  [[nodiscard]] const std::map<std::string, std::int64_t>& vocabulary() const { return ids_; }
  [[nodiscard]] const std::string& merges() const { return merges_; }

 private:
  struct Rule {
    std::int64_t rank;
    std::int64_t merged;
  };

  [[nodiscard]] std::int64_t id_of(std::string_view token) const;
  [[nodiscard]] Ids encode_word(std::string_view word) const;

  std::map<std::string, std::int64_t> ids_;
  std::string merges_;
  std::map<std::int64_t, std::string> bytes_;
  std::array<std::int64_t, 256> byte_ids_ = {};
  std::map<std::pair<std::int64_t, std::int64_t>, Rule> rules_;
};

}  // namespace example
