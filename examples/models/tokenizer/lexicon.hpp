#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "added_tokens.hpp"
#include "folder.hpp"
#include "vocabulary.hpp"

namespace example::tokenization {

/// All of a tokenizer's tokens: its model's, and those that any of its files add.
class Lexicon {
 public:
  /// It refers to `vocabulary`.
  Lexicon(const Vocabulary& vocabulary, const Folder& folder, const Spec& pipeline,
          const Spec& settings);

  [[nodiscard]] std::optional<std::int64_t> id_of(std::string_view token) const;
  /// The id of the token that has a role, such as "eos_token".
  [[nodiscard]] std::optional<std::int64_t> id_for(const std::string& role) const;
  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] const std::map<std::int64_t, AddedToken>& added() const { return added_; }

 private:
  /// Each gives the token's id. One that is known keeps its own.
  std::int64_t add(AddedToken token, std::int64_t new_id, const Spec& source);
  std::int64_t add_special(const AddedToken& token, const Spec& source);

  const Vocabulary& vocabulary_;
  std::map<std::int64_t, AddedToken> added_;
  TextMap<std::int64_t> added_ids_;
  std::map<std::string, std::int64_t> roles_;
};

}  // namespace example::tokenization
