// Byte-pair encoding: a word is cut into characters, and neighbours are merged by a list of rules,
// the earlier first.

#include <functional>
#include <queue>
#include <unordered_set>

#include "examples/support/text.hpp"
#include "framework/core/error.hpp"
#include "model.hpp"
#include "unicode.hpp"

namespace example::tokenization {
namespace {

struct BpeOptions {
  /// Stands for a character that the vocabulary lacks. Without it, such a character is left out.
  std::optional<std::int64_t> unknown = std::nullopt;
  bool fuse_unknown = false;
  /// A word that is in the vocabulary is one token, whatever the rules would make of it.
  bool ignore_merges = false;
};

class Bpe : public Model {
 public:
  Bpe(Vocabulary tokens, const BpeOptions& options) : Model(std::move(tokens)), options_(options) {}

  /// Adds the next rule, and gives the id that it makes.
  std::int64_t add_rule(const std::vector<std::string_view>& pair) {
    if (pair.size() != 2) {
      throw ember::Error("expected two tokens in merge " + std::to_string(rule_count_ + 1) +
                         ", but it has " + std::to_string(pair.size()));
    }
    const auto id_of = [&](std::string_view token) {
      if (const auto id = vocabulary().id_of(token)) return *id;
      throw ember::Error("the vocabulary lacks " + in_quotes(token) + ", which a merge needs");
    };
    const std::int64_t merged = id_of(std::string(pair[0]).append(pair[1]));
    rules_[key_of(id_of(pair[0]), id_of(pair[1]))] = {rule_count_++, merged};
    return merged;
  }

  void encode(std::string_view word, Ids& ids) const override {
    if (const auto whole = options_.ignore_merges ? vocabulary().id_of(word) : std::nullopt)
      return ids.push_back(*whole);
    std::vector<Piece> pieces = characters_of(word);
    merge(pieces);
    for (const Piece& piece : pieces) {
      if (piece.id != absorbed) ids.push_back(piece.id);
    }
  }

 private:
  struct Rule {
    std::int64_t rank;
    std::int64_t merged;
  };
  /// A node of a linked list.
  struct Piece {
    std::int64_t id;
    std::int64_t before;
    std::int64_t after;
  };
  static constexpr std::int64_t absorbed = -1;

  static std::int64_t key_of(std::int64_t left, std::int64_t right) { return left << 32 | right; }

  std::vector<Piece> characters_of(std::string_view word) const {
    std::vector<Piece> pieces;
    bool was_unknown = false;
    while (!word.empty()) {
      const auto id = vocabulary().id_of(take_character(word).first);
      const std::int64_t i = std::ssize(pieces);
      if (id || (options_.unknown && !(was_unknown && options_.fuse_unknown)))
        pieces.push_back({id ? *id : *options_.unknown, i - 1, i + 1});
      was_unknown = !id;
    }
    return pieces;
  }

  /// The list and a priority queue keep this fast for a word of any length.
  void merge(std::vector<Piece>& pieces) const {
    const std::int64_t size = std::ssize(pieces);
    const auto rule_at = [&](std::int64_t i) -> const Rule* {
      if (i < 0 || pieces[i].id == absorbed || pieces[i].after == size) return nullptr;
      const auto found = rules_.find(key_of(pieces[i].id, pieces[pieces[i].after].id));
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
      Piece& next = pieces[pieces[i].after];
      pieces[i] = {rule->merged, pieces[i].before, next.after};
      next.id = absorbed;
      if (next.after < size) pieces[next.after].before = i;
      consider(pieces[i].before);
      consider(i);
    }
  }

  BpeOptions options_;
  std::unordered_map<std::int64_t, Rule> rules_;
  std::int64_t rule_count_ = 0;
};

}  // namespace

std::unique_ptr<Model> read_bpe(const Spec& spec) {
  if (spec["byte_fallback"].flag_or(false)) spec["byte_fallback"].unsupported("false");
  if (spec["dropout"] && spec["dropout"].number() != 0) spec["dropout"].unsupported("null");
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!spec[affix].text_or("").empty()) spec[affix].unsupported("none with BPE");
  }
  if (!spec["merges"]) spec.refuse("its BPE model has no merges");

  Vocabulary vocabulary(spec["vocab"]);
  const Spec unknown = spec["unk_token"];
  const BpeOptions options{.unknown = unknown ? vocabulary.id_of(unknown.text()) : std::nullopt,
                           .fuse_unknown = spec["fuse_unk"].flag_or(false),
                           .ignore_merges = spec["ignore_merges"].flag_or(false)};
  auto bpe = std::make_unique<Bpe>(std::move(vocabulary), options);
  for (const Spec& rule : spec["merges"].items()) {
    std::vector<std::string_view> pair;
    if (rule.is_text()) {
      pair = pieces_of(rule.text(), " ");
    } else {
      for (const Spec& token : rule.items()) pair.emplace_back(token.text());
    }
    try {
      bpe->add_rule(pair);
    } catch (const ember::Error& error) {
      spec.refuse(error.what());
    }
  }
  return bpe;
}

std::unique_ptr<Model> read_bpe(const Spec& ids, std::string_view merges, const std::string& path) {
  auto bpe = std::make_unique<Bpe>(Vocabulary(ids), BpeOptions{});
  std::unordered_set<std::int64_t> made;
  for (int byte = 0; byte < 256; ++byte) {
    const std::string token = spell_bytes(std::string(1, static_cast<char>(byte)));
    const auto id = bpe->vocabulary().id_of(token);
    if (!id) ids.refuse("it lacks " + in_quotes(token));
    made.insert(*id);
  }
  try {
    for (const std::string_view line : pieces_of(merges, "\n")) {
      const std::vector<std::string_view> pair = pieces_of(line, " ");
      if (!pair.empty() && !pair[0].starts_with("#version")) made.insert(bpe->add_rule(pair));
    }
  } catch (const ember::Error& error) {
    throw ember::Error(path + ": " + error.what());
  }

  // A list that was cut short would still encode any text, but not as the model knows it.
  for (const auto& [token, id] : bpe->vocabulary().ids()) {
    const bool is_marker = token.starts_with('<') || token.starts_with('[');
    if (!is_marker && !made.contains(id))
      throw ember::Error(path + " is incomplete: nothing makes " + in_quotes(token));
  }
  return bpe;
}

}  // namespace example::tokenization
