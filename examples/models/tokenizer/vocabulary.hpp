#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "spec.hpp"

namespace example::tokenization {

struct TextHash {
  using is_transparent = void;
  std::size_t operator()(std::string_view text) const {
    return std::hash<std::string_view>()(text);
  }
};
/// A map that a string_view can be looked up in.
template <class T>
using TextMap = std::unordered_map<std::string, T, TextHash, std::equal_to<>>;

/// Tokens and their ids, either way.
class Vocabulary {
 public:
  Vocabulary() = default;
  /// From an object that gives each token's id.
  explicit Vocabulary(const Spec& ids);

  void add(std::string_view token, std::int64_t id);

  [[nodiscard]] std::optional<std::int64_t> id_of(std::string_view token) const;
  /// Null if the id has none.
  [[nodiscard]] const std::string* token_of(std::int64_t id) const;
  /// One more than the greatest id.
  [[nodiscard]] std::int64_t size() const { return size_; }
  [[nodiscard]] const TextMap<std::int64_t>& ids() const { return ids_; }

 private:
  TextMap<std::int64_t> ids_;
  std::unordered_map<std::int64_t, std::string> tokens_;
  std::int64_t size_ = 0;
};

}  // namespace example::tokenization
