#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "framework/core/function_ref.hpp"
#include "spec.hpp"

namespace example::tokenization {

/// A regular expression over valid UTF-8.
class Pattern {
 public:
  /// In the syntax of tokenizer.json, which is Oniguruma's.
  explicit Pattern(std::string_view regex);
  /// From `{"Regex": ...}` or `{"String": ...}`.
  [[nodiscard]] static Pattern read(const Spec& spec);

  /// Visits the matches and the stretches between them, in order. Only a match can be empty.
  void scan(std::string_view text,
            ember::FunctionRef<void(std::string_view part, bool is_match)> visit) const;

 private:
  std::shared_ptr<void> code_;
};

}  // namespace example::tokenization
