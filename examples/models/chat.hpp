#pragma once

#include <string>
#include <vector>

#include "chat_format.hpp"
#include "language_model.hpp"

namespace example {

/// A conversation with a model, which must outlive it. Earlier turns are not read again.
class Chat {
 public:
  /// An empty system message leaves the format's default.
  Chat(const LanguageModel& model, ChatFormat format, const std::string& system = {});

  /// Adds the user's message and the model's answer, which `print` gets as it comes. To leave room
  /// for that in the context, the oldest turns are forgotten, but never the system message.
  Generated answer(const std::string& message, Sampling sampling, TextSink print);

  [[nodiscard]] const std::vector<Message>& messages() const { return messages_; }

 private:
  const LanguageModel* model_;
  ChatFormat format_;
  std::vector<Message> messages_;
  PromptCache cache_;
};

}  // namespace example
