#include "added_tokens.hpp"

#include <algorithm>

#include "examples/support/text.hpp"
#include "unicode.hpp"

namespace example::tokenization {
namespace {

bool touches_a_word(std::string_view before, std::string_view after) {
  return (!before.empty() && is_word_character(take_last_character(before))) ||
         (!after.empty() && is_word_character(take_character(after).second));
}

}  // namespace

void TokenFinder::add(std::string_view spelling, const AddedToken& token) {
  std::size_t node = 0;
  for (const char byte : spelling) {
    node = trie_[node].children.try_emplace(byte, trie_.size()).first->second;
    if (node == trie_.size()) trie_.emplace_back();
  }
  if (!trie_[node].token) trie_[node].token = token;
}

std::pair<const AddedToken*, std::size_t> TokenFinder::starting(std::string_view text) const {
  std::pair<const AddedToken*, std::size_t> longest{nullptr, 0};
  const TrieNode* node = trie_.data();
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto child = node->children.find(text[i]);
    if (child == node->children.end()) break;
    node = &trie_[child->second];
    if (node->token) longest = {&*node->token, i + 1};
  }
  return longest;
}

void TokenFinder::split(std::string_view text, bool skip_special, Ids& ids,
                        TextVisitor visit) const {
  std::size_t done = 0;
  for (std::size_t end = 0; end < text.size();) {
    const std::size_t start = end;
    const auto [token, size] = starting(text.substr(start));
    end += std::max<std::size_t>(size, 1);
    if (token == nullptr || (token->special && skip_special)) continue;
    if (token->single_word && touches_a_word(text.substr(0, start), text.substr(end))) continue;

    // A token of white space may lie within what the one before has stripped.
    std::string_view before = text.substr(done, std::max(start, done) - done);
    if (token->lstrip) before = without_trailing_space(before);
    if (!before.empty()) visit(before);
    ids.push_back(token->id);
    done = std::max(done, end);
    if (token->rstrip) done = text.size() - without_leading_space(text.substr(done)).size();
  }
  if (done < text.size()) visit(text.substr(done));
}

}  // namespace example::tokenization
