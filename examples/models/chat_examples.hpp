#pragma once

// Examples to fine-tune on, from JSON Lines.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat_format.hpp"

namespace example {

struct Example {
  enum class Form : std::uint8_t { messages, completion, text };

  Form form;
  /// A prompt is a user's message, and a completion or a text the assistant's.
  std::vector<Message> messages;
};

/// Each line is an object with `messages`, with `prompt` and `completion`, or with `text`. The
/// first two may have `system`. Errors name `path` and the line, and a note on standard error names
/// the keys that are not read.
[[nodiscard]] std::vector<Example> parse_examples(std::string_view lines, const std::string& path);

/// A prompt and its completion are two turns if the model in `folder` has a chat template.
/// Otherwise one follows the other, and the end of a document follows them, as it does a text.
[[nodiscard]] std::vector<MarkedIds> encode_examples(std::span<const Example> examples,
                                                     const Tokenizer& tokenizer,
                                                     const std::string& folder);

}  // namespace example
