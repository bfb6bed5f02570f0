// WordPiece: the longest token that starts a word is taken, then the longest that continues it.

#include <algorithm>

#include "model.hpp"
#include "unicode.hpp"

namespace example::tokenization {
namespace {

class WordPiece : public Model {
 public:
  explicit WordPiece(const Spec& spec)
      : Model(Vocabulary(spec["vocab"])),
        prefix_(spec["continuing_subword_prefix"].text()),
        max_characters_(spec["max_input_chars_per_word"].id()) {
    const std::string unknown = spec["unk_token"].text();
    if (!vocabulary().id_of(unknown))
      spec.refuse("the vocabulary lacks the unk_token " + in_quotes(unknown));
    unknown_ = *vocabulary().id_of(unknown);
    for (const auto& [token, id] : vocabulary().ids()) longest_ = std::max(longest_, token.size());
  }

  void encode(std::string_view word, Ids& ids) const override {
    const std::size_t before = ids.size();
    const auto starts_character = [](char byte) { return (byte & 0xC0) != 0x80; };
    if (std::ranges::count_if(word, starts_character) <= max_characters_) {
      std::string_view prefix;
      while (!word.empty() && take_token(prefix, word, ids)) prefix = prefix_;
    }
    if (word.empty()) return;
    ids.resize(before);
    ids.push_back(unknown_);
  }

 private:
  bool take_token(std::string_view prefix, std::string_view& word, Ids& ids) const {
    const std::string longest = std::string(prefix).append(word.substr(0, longest_));
    for (std::string_view token = longest; token.size() > prefix.size();
         take_last_character(token)) {
      if (const auto id = vocabulary().id_of(token)) {
        ids.push_back(*id);
        word.remove_prefix(token.size() - prefix.size());
        return true;
      }
    }
    return false;
  }

  std::string prefix_;  ///< of a token that continues a word
  std::int64_t max_characters_;
  std::int64_t unknown_ = 0;  ///< stands for a whole word that is too long or cannot be spelled
  std::size_t longest_ = 0;
};

}  // namespace

std::unique_ptr<Model> read_word_piece(const Spec& spec) {
  return std::make_unique<WordPiece>(spec);
}

}  // namespace example::tokenization
