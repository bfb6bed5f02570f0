#include "vocabulary.hpp"

#include <algorithm>

namespace example::tokenization {

Vocabulary::Vocabulary(const Spec& ids) {
  for (const auto& [token, id] : ids.members()) {
    if (const std::string* other = token_of(id.id())) {
      ids.refuse(in_quotes(*other) + " and " + in_quotes(token) + " both have the id " +
                 std::to_string(id.id()));
    }
    add(token, id.id());
  }
  if (size_ == 0) ids.refuse("the vocabulary is empty");
}

void Vocabulary::add(std::string_view token, std::int64_t id) {
  ids_[std::string(token)] = id;
  tokens_[id] = token;
  size_ = std::max(size_, id + 1);
}

std::optional<std::int64_t> Vocabulary::id_of(std::string_view token) const {
  const auto found = ids_.find(token);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

const std::string* Vocabulary::token_of(std::int64_t id) const {
  const auto found = tokens_.find(id);
  return found == tokens_.end() ? nullptr : &found->second;
}

}  // namespace example::tokenization
