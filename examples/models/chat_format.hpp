#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tokenizer.hpp"

namespace example {

struct Message {
  std::string role;  ///< "system", "user" or "assistant"
  std::string content;
};

/// Tokens, and for each whether it is the model's to write.
struct MarkedIds {
  Ids ids;
  std::vector<bool> is_answer;

  void append(const Ids& more, bool are_answer);
};

/// How a model lays out a conversation: in ChatML, as SmolLM2 and Qwen2 do, or as Llama 3 does.
/// What a message holds stays text, even if it spells a marker.
class ChatFormat {
 public:
  /// Recognises the tokenizer's chat template. It refuses any other, and one that writes more than
  /// its format does, and names `folder` then.
  ChatFormat(Tokenizer tokenizer, const std::string& folder);

  /// The assistant's messages are marked, each with the token that ends it.
  [[nodiscard]] MarkedIds encode(std::span<const Message> messages) const;
  /// The messages, and the start of the assistant's next.
  [[nodiscard]] Ids prompt(std::span<const Message> messages) const;
  [[nodiscard]] std::int64_t end_of_turn() const { return end_of_turn_; }

 private:
  /// A turn without its end.
  [[nodiscard]] Ids open_turn(const std::string& role, const std::string& content) const;

  Tokenizer tokenizer_;
  std::optional<std::int64_t> start_of_text_;
  std::int64_t start_of_turn_ = 0;
  std::optional<std::int64_t> end_of_role_;  ///< only Llama 3 has one
  std::int64_t end_of_turn_ = 0;
  std::optional<std::string> default_system_;
  std::string system_preamble_;  ///< Llama 3.1's dates
};

}  // namespace example
