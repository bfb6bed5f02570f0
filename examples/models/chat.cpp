#include "chat.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace example {

Chat::Chat(const LanguageModel& model, ChatFormat format, const std::string& system)
    : model_(&model), format_(std::move(format)) {
  if (!system.empty()) messages_.push_back({"system", system});
}

Generated Chat::answer(const std::string& message, Sampling sampling, TextSink print) {
  const std::int64_t context = model_->network->context();
  std::vector<Message> messages = messages_;
  messages.push_back({"user", message});
  Ids prompt = format_.prompt(messages);

  // Forgetting voids the cache, so it frees half of the context at once.
  if (std::ssize(prompt) + std::min(sampling.tokens, context / 4) > context) {
    const std::int64_t oldest = messages.front().role == "system" ? 1 : 0;
    while (std::ssize(prompt) > context / 2 && std::ssize(messages) > oldest + 1) {
      messages.erase(messages.begin() + oldest, messages.begin() + oldest + 2);
      prompt = format_.prompt(messages);
    }
  }
  if (std::ssize(prompt) >= context) {
    throw ember::Error("the message takes " + std::to_string(prompt.size()) +
                       " tokens, but the model sees only " + std::to_string(context) +
                       ", its answer included");
  }
  sampling.tokens = std::min(sampling.tokens, context - std::ssize(prompt));
  sampling.stops.push_back(format_.end_of_turn());
  Generated result = model_->generate(std::move(prompt), sampling, print, &cache_);
  messages.push_back({"assistant", result.text});
  messages_ = std::move(messages);
  return result;
}

}  // namespace example
