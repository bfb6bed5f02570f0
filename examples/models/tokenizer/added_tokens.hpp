#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "stages.hpp"

namespace example::tokenization {

/// A token that is found in a text as it is spelled, before the text is cut into words.
struct AddedToken {
  std::int64_t id = 0;
  std::string content = {};
  bool special = false;      ///< It is a marker, and not text.
  bool normalized = false;   ///< It is looked for after the normalizer, and not before.
  bool single_word = false;  ///< It is no part of a longer word.
  bool lstrip = false;       ///< It takes the white space to its left along,
  bool rstrip = false;       ///< or that to its right.
};

/// Finds added tokens in a text: the leftmost, and of those the longest.
class TokenFinder {
 public:
  void add(std::string_view spelling, const AddedToken& token);

  /// Appends the tokens' ids, and visits the stretches between them when their turn comes.
  void split(std::string_view text, bool skip_special, Ids& ids, TextVisitor visit) const;

 private:
  struct TrieNode {
    std::map<char, std::size_t> children;
    std::optional<AddedToken> token;
  };

  /// The longest token that the text starts with, or null, and the size of its spelling.
  [[nodiscard]] std::pair<const AddedToken*, std::size_t> starting(std::string_view text) const;

  std::vector<TrieNode> trie_ = std::vector<TrieNode>(1);
};

}  // namespace example::tokenization
