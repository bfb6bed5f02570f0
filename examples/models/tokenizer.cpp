#include "tokenizer.hpp"

#include <utf8proc.h>

#include <functional>
#include <queue>
#include <set>
#include <unordered_map>

#include "examples/support/text.hpp"
#include "framework/core/error.hpp"

namespace example {
namespace {

constexpr std::string_view end_marker = "<|endoftext|>";

/// The files show each byte as a visible character: its own in Latin-1, or else one from U+0100 on.
const std::array<std::string, 256> spellings = [] {
  std::array<std::string, 256> all;
  for (int byte = 0, spare = 0x100; byte < 256; ++byte) {
    const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    all[byte] = utf8_of(visible ? byte : spare++);
  }
  return all;
}();

std::string spelled(std::string_view bytes) {
  std::string token;
  for (const unsigned char byte : bytes) token += spellings[byte];
  return token;
}

std::string unspelled(std::string_view token) {
  static const auto bytes_by_spelling = [] {
    std::unordered_map<std::string_view, char> all;
    for (int byte = 0; byte < 256; ++byte) all[spellings[byte]] = static_cast<char>(byte);
    return all;
  }();
  std::string bytes;
  while (!token.empty()) {
    const std::string_view character = take_character(token).first;
    const auto found = bytes_by_spelling.find(character);
    bytes += found == bytes_by_spelling.end() ? character : std::string_view(&found->second, 1);
  }
  return bytes;
}

enum class CharacterKind { space, letter, number, other };

CharacterKind kind_of(std::int32_t code) {
  if ((code >= '\t' && code <= '\r') || code == 0x85) return CharacterKind::space;
  switch (utf8proc_category_string(code)[0]) {
    case 'Z': return CharacterKind::space;
    case 'L': return CharacterKind::letter;
    case 'N': return CharacterKind::number;
    default: return CharacterKind::other;
  }
}

/// A word is an English contraction, or a run of one kind of character with a space before it if
/// there is one. A run of spaces leaves its last to the word that follows.
std::size_t size_of_first_word(std::string_view text) {
  for (const std::string_view ending : {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"}) {
    if (text.starts_with(ending)) return ending.size();
  }
  const auto first_kind = [](std::string_view some) {
    return kind_of(take_character(some).second);
  };
  std::string_view rest = text.substr(text.size() > 1 && text.front() == ' ' ? 1 : 0);
  const CharacterKind kind = first_kind(rest);
  std::size_t last = 0;
  while (!rest.empty() && first_kind(rest) == kind) last = take_character(rest).first.size();
  const std::size_t size = text.size() - rest.size();
  return kind == CharacterKind::space && !rest.empty() && size > last ? size - last : size;
}

}  // namespace

Tokenizer::Tokenizer(std::map<std::string, std::int64_t> vocabulary, std::string merges)
    : ids_(std::move(vocabulary)), merges_(std::move(merges)) {
  for (const auto& [token, id] : ids_) {
    if (id < 0 || id > INT32_MAX || !bytes_.emplace(id, unspelled(token)).second)
      throw ember::Error("vocab.json: the id " + std::to_string(id) + " is out of range, or taken");
  }
  for (int byte = 0; byte < 256; ++byte) byte_ids_[byte] = id_of(spellings[byte]);
  for (const std::string_view line : pieces_of(merges_, "\n")) {
    const std::vector<std::string_view> pair = pieces_of(line, " ");
    if (pair.empty() || pair[0].starts_with("#version")) continue;
    if (pair.size() != 2)
      throw ember::Error("merges.txt: expected two tokens, but got \"" + one_line(line, 40) + '"');
    const Rule rule{std::ssize(rules_), id_of(std::string(pair[0]).append(pair[1]))};
    rules_.try_emplace({id_of(pair[0]), id_of(pair[1])}, rule);
  }

  // A list that was cut short would still encode any text, but not as the model knows it.
  std::set<std::int64_t> made(byte_ids_.begin(), byte_ids_.end());
  for (const auto& [pair, rule] : rules_) made.insert(rule.merged);
  for (const auto& [token, id] : ids_) {
    const bool is_marker = token.starts_with('<') || token.starts_with('[');
    if (!is_marker && !made.contains(id))
      throw ember::Error("merges.txt is incomplete: nothing makes \"" + one_line(token, 40) + '"');
  }
}

Tokenizer Tokenizer::of_characters(std::string_view text) {
  std::set<std::string_view> characters;
  while (!text.empty()) characters.insert(take_character(text).first);

  std::map<std::string, std::int64_t> vocabulary;
  for (int byte = 0; byte < 256; ++byte) vocabulary[spellings[byte]] = byte;
  std::string merges = "#version: 0.2\n";
  for (const std::string_view character : characters) {
    for (std::size_t size = 1; size < character.size(); ++size) {
      const std::string start = spelled(character.substr(0, size));
      const std::string byte = spelled(character.substr(size, 1));
      if (vocabulary.try_emplace(start + byte, std::ssize(vocabulary)).second)
        merges.append(start).append(" ").append(byte).append("\n");
    }
  }
  return {std::move(vocabulary), std::move(merges)};
}

std::int64_t Tokenizer::id_of(std::string_view token) const {
  const auto found = ids_.find(std::string(token));
  if (found == ids_.end()) throw ember::Error("vocab.json lacks \"" + one_line(token, 40) + '"');
  return found->second;
}

std::optional<std::int64_t> Tokenizer::end_of_text() const {
  return ids_.contains(std::string(end_marker)) ? std::optional(id_of(end_marker)) : std::nullopt;
}

Ids Tokenizer::encode_word(std::string_view word) const {
  // A linked list and a queue keep this fast for a word of any length.
  struct Piece {
    std::int64_t id;  ///< -1 once it is part of the one before
    std::int64_t before;
    std::int64_t after;
  };
  const std::int64_t size = std::ssize(word);
  std::vector<Piece> pieces(word.size());
  for (std::int64_t i = 0; i < size; ++i)
    pieces[i] = {byte_ids_[static_cast<unsigned char>(word[i])], i - 1, i + 1};

  const auto rule_at = [&](std::int64_t i) -> const Rule* {
    if (i < 0 || pieces[i].after == size) return nullptr;
    const auto found = rules_.find({pieces[i].id, pieces[pieces[i].after].id});
    return found == rules_.end() ? nullptr : &found->second;
  };
  using Candidate = std::pair<std::int64_t, std::int64_t>;  // a rank and a position
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto consider = [&](std::int64_t i) {
    if (const Rule* rule = rule_at(i)) candidates.emplace(rule->rank, i);
  };
  for (std::int64_t i = 0; i < size; ++i) consider(i);

  while (!candidates.empty()) {
    const auto [rank, i] = candidates.top();
    candidates.pop();
    const Rule* rule = rule_at(i);
    if (rule == nullptr || rule->rank != rank) continue;  // a neighbour has changed since
    Piece& absorbed = pieces[pieces[i].after];
    pieces[i] = {rule->merged, pieces[i].before, absorbed.after};
    absorbed.id = -1;
    if (absorbed.after < size) pieces[absorbed.after].before = i;
    consider(pieces[i].before);
    consider(i);
  }
  Ids ids;
  for (std::int64_t i = 0; i < size; i = pieces[i].after) ids.push_back(pieces[i].id);
  return ids;
}

Ids Tokenizer::encode(std::string_view text) const {
  const std::optional<std::int64_t> end = end_of_text();
  std::unordered_map<std::string_view, Ids> known_words;
  Ids ids;
  while (true) {
    std::string_view document = text.substr(0, end ? text.find(end_marker) : text.size());
    text.remove_prefix(document.size());
    while (!document.empty()) {
      const std::string_view word = document.substr(0, size_of_first_word(document));
      document.remove_prefix(word.size());
      Ids& known = known_words[word];
      if (known.empty()) known = encode_word(word);
      ids.insert(ids.end(), known.begin(), known.end());
    }
    if (text.empty()) return ids;
    ids.push_back(*end);
    text.remove_prefix(end_marker.size());
  }
}

std::string Tokenizer::decode(std::int64_t id) const {
  const auto found = bytes_.find(id);
  return found == bytes_.end() ? std::string() : found->second;
}

}  // namespace example
