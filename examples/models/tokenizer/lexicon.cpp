#include "lexicon.hpp"

#include <algorithm>
#include <charconv>
#include <utility>
#include <vector>

namespace example::tokenization {
namespace {

constexpr const char* gpt2_marker = "<|endoftext|>";

/// The roles, in the order in which transformers numbers new tokens, and the added tokens that have
/// them where no file says.
const std::vector<std::pair<std::string, std::vector<std::string>>>& usual_roles() {
  static const std::vector<std::pair<std::string, std::vector<std::string>>> roles{
      {"bos_token", {"<s>", gpt2_marker}},
      {"eos_token", {"</s>", gpt2_marker}},
      {"unk_token", {}},
      {"sep_token", {}},
      {"pad_token", {"[PAD]", "<pad>"}},
      {"cls_token", {}},
      {"mask_token", {}}};
  return roles;
}

/// From a token's spelling, or an object with that and its options.
AddedToken read_token(const Spec& spec, bool special) {
  if (spec.is_text()) return {.content = spec.text(), .special = special};
  special = special || spec["special"].flag_or(false);
  return {.content = spec["content"].text(),
          .special = special,
          .normalized = spec["normalized"].flag_or(!special),
          .single_word = spec["single_word"].flag_or(false),
          .lstrip = spec["lstrip"].flag_or(false),
          .rstrip = spec["rstrip"].flag_or(false)};
}

std::int64_t id_in_key(std::string_view key, const Spec& source) {
  std::int32_t id = -1;
  const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
  if (end != key.data() + key.size() || id < 0)
    source.refuse("expected ids as the keys of added_tokens_decoder, but got " + in_quotes(key));
  return id;
}

}  // namespace

Lexicon::Lexicon(const Vocabulary& vocabulary, const Folder& folder, const Spec& pipeline,
                 const Spec& settings)
    : vocabulary_(vocabulary) {
  // Where tokenizer_config.json lists the added tokens, it replaces two older files.
  const Spec listed = settings["added_tokens_decoder"];
  if (!listed) {
    const Spec ids = folder.json("added_tokens.json");
    for (const auto& [content, id] : ids.members())
      add({.content = std::string(content), .normalized = true}, id.id(), id);
  }
  for (const Spec& token : pipeline["added_tokens"].items())
    add(read_token(token, false), token["id"].id(), token);
  for (const auto& [key, token] : listed.members())
    add(read_token(token, false), id_in_key(key, token), token);
  if (!folder.text("tokenizer.json") && id_of(gpt2_marker))
    add_special({.content = gpt2_marker, .special = true}, pipeline);

  const Spec older = listed ? settings : folder.json("special_tokens_map.json");
  const auto file_with = [&](const std::string& key) {
    return older.mentions(key) ? older : settings;
  };
  const bool is_generic = folder.tokenizer_class() == generic_class;
  for (const auto& [role, usual] : usual_roles()) {
    const Spec file = file_with(role);
    if (file[role]) roles_[role] = add_special(read_token(file[role], true), file);
    if (file.mentions(role) || is_generic) continue;
    for (const std::string& token : usual) {
      if (added_ids_.contains(token)) roles_.try_emplace(role, added_ids_.at(token));
    }
  }
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    const Spec extra = file_with(key)[key];
    if (extra.is_list()) {
      for (const Spec& token : extra.items()) add_special(read_token(token, true), token);
    } else {
      for (const auto& [name, token] : extra.members()) add_special(read_token(token, true), token);
    }
  }
}

std::int64_t Lexicon::add(AddedToken token, std::int64_t new_id, const Spec& source) {
  token.id = id_of(token.content).value_or(new_id);
  const auto earlier = added_.find(token.id);
  const std::string* owner =
      earlier == added_.end() ? vocabulary_.token_of(token.id) : &earlier->second.content;
  if (owner != nullptr && *owner != token.content) {
    source.refuse(in_quotes(*owner) + " and " + in_quotes(token.content) + " both have the id " +
                  std::to_string(token.id));
  }
  added_ids_[token.content] = token.id;
  added_[token.id] = token;
  return token.id;
}

std::int64_t Lexicon::add_special(const AddedToken& token, const Spec& source) {
  const auto known = added_ids_.find(token.content);
  if (known == added_ids_.end()) return add(token, size(), source);
  added_.at(known->second).special = true;
  return known->second;
}

std::optional<std::int64_t> Lexicon::id_of(std::string_view token) const {
  const auto found = added_ids_.find(token);
  return found == added_ids_.end() ? vocabulary_.id_of(token) : found->second;
}

std::optional<std::int64_t> Lexicon::id_for(const std::string& role) const {
  const auto found = roles_.find(role);
  return found == roles_.end() ? std::nullopt : std::optional(found->second);
}

std::int64_t Lexicon::size() const {
  return std::max(vocabulary_.size(), added_.empty() ? 0 : added_.rbegin()->first + 1);
}

}  // namespace example::tokenization
