#pragma once

// The stages that a text passes through, each read from its entry in tokenizer.json. Some also take
// `settings`, from tokenizer_config.json, and the tokenizer's class, which win over the entry as
// they do in transformers.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "examples/models/tokenizer.hpp"
#include "framework/core/function_ref.hpp"
#include "spec.hpp"

namespace example::tokenization {

using TextVisitor = ember::FunctionRef<void(std::string_view)>;

using Normalizer = std::function<std::string(std::string_view text)>;
[[nodiscard]] Normalizer read_normalizer(const Spec& spec, const Spec& settings,
                                         const std::string& class_name);

/// Cuts a text into words, none of them empty.
using PreTokenizer = std::function<void(std::string_view text, TextVisitor visit)>;
[[nodiscard]] PreTokenizer read_pre_tokenizer(const Spec& spec, const Spec& settings,
                                              const std::string& class_name);

/// The post-processor: where the texts go among the special tokens.
class Template {
 public:
  struct Slot {
    std::optional<std::size_t> text = std::nullopt;  ///< 0 or 1; or else the slot holds `special`
    Ids special = {};
    std::int64_t type_id = 0;
  };

  /// For one text or for two. Its special ids must be below `vocabulary_size`.
  Template(const Spec& spec, std::size_t texts, std::int64_t vocabulary_size);

  /// Truncates the texts' ids, from the left or the right, and lays them out.
  [[nodiscard]] EncodedPair apply(const Ids& first, const Ids& second, const EncodeOptions& options,
                                  bool truncate_left) const;

 private:
  std::vector<Slot> slots_;
  std::int64_t special_count_ = 0;
};

struct Decoder {
  /// What a token adds to a text.
  std::function<std::string(std::string_view token, bool is_first)> bytes_of;
  bool is_byte_level = false;
};
[[nodiscard]] Decoder read_decoder(const Spec& spec);

/// Takes out the spaces that cutting into words put before punctuation and English contractions.
[[nodiscard]] std::string with_spaces_cleaned_up(std::string text);

}  // namespace example::tokenization
