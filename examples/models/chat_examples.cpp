#include "chat_examples.hpp"

#include <algorithm>
#include <optional>

#include "examples/support/text.hpp"
#include "model_folder.hpp"

namespace example {

using ember::Error;

namespace {

/// Tables that are written as JSON have a null for each column that a row lacks.
bool has_value(const Json& object, const char* key) {
  return object.contains(key) && !object.at(key).is_null();
}

std::string string_under(const Json& object, const char* key) {
  const std::string name = '"' + std::string(key) + '"';
  if (!has_value(object, key)) throw Error(name + " is missing");
  const Json& value = object.at(key);
  if (!value.is_string())
    throw Error("expected a string as " + name + ", but its type is " + value.type_name());
  return value;
}

void refuse_tools(const Json& object) {
  for (const char* key : {"tools", "tool_calls", "functions", "function_call"}) {
    if (has_value(object, key) && !object.at(key).empty())
      throw Error('"' + std::string(key) + "\" is not supported");
  }
}

Message message_in(const Json& object) {
  refuse_tools(object);
  if (has_value(object, "weight") && object.at("weight") != 1)
    throw Error("a \"weight\" other than 1 is not supported");
  Message message{string_under(object, "role"), string_under(object, "content")};
  if (message.role != "system" && message.role != "user" && message.role != "assistant") {
    throw Error("expected the role system, user or assistant, but got \"" +
                one_line(message.role, 40) + '"');
  }
  return message;
}

Example example_in(const Json& object) {
  if (has_value(object, "messages")) {
    refuse_tools(object);
    if (!object.at("messages").is_array()) throw Error("expected a list as \"messages\"");
    Example example{Example::Form::messages, {}};
    for (const Json& message : object.at("messages"))
      example.messages.push_back(message_in(message));
    if (std::ranges::count(example.messages, "assistant", &Message::role) == 0)
      throw Error("no message is the assistant's, so there is nothing to learn");
    return example;
  }
  if (has_value(object, "completion") ||
      (has_value(object, "prompt") && !has_value(object, "text"))) {
    const Message prompt{"user", string_under(object, "prompt")};
    const Message completion{"assistant", string_under(object, "completion")};
    return {Example::Form::completion, {prompt, completion}};
  }
  if (has_value(object, "text")) {
    const Message text{"assistant", string_under(object, "text")};
    return {Example::Form::text, {text}};
  }
  throw Error(
      R"(expected an object with "messages", with "prompt" and "completion", or with "text")");
}

MarkedIds encode_document(const Example& example, const Tokenizer& tokenizer) {
  const bool has_prompt = example.form == Example::Form::completion;
  MarkedIds result;
  result.append(tokenizer.encode(has_prompt ? example.messages.front().content : ""), false);
  result.append(tokenizer.encode(example.messages.back().content, {.add_special_tokens = false}),
                true);
  const auto end = tokenizer.end_of_text();
  if (end && (result.ids.empty() || result.ids.back() != end)) result.append({*end}, true);
  return result;
}

}  // namespace

std::vector<Example> parse_examples(std::string_view lines, const std::string& path) {
  std::vector<Example> examples;
  for (std::int64_t number = 1; !lines.empty(); ++number) {
    const std::string_view line = lines.substr(0, lines.find('\n'));
    lines.remove_prefix(std::min(line.size() + 1, lines.size()));
    if (line.find_first_not_of(" \t") == std::string::npos) continue;
    const auto place = [&] { return path + ", line " + std::to_string(number) + ": "; };
    try {
      examples.push_back(example_in(Json::parse(line)));
    } catch (const Json::exception& error) {
      throw Error(place() +
                  "expected a whole JSON object on each line: " + one_line(error.what(), 200));
    } catch (const Error& error) {
      throw Error(place() + error.what());
    }
  }
  if (examples.empty()) throw Error(path + " has no examples");
  return examples;
}

std::vector<MarkedIds> encode_examples(std::span<const Example> examples,
                                       const Tokenizer& tokenizer, const std::string& folder) {
  std::optional<ChatFormat> format;  // texts need none, so its template may be any
  std::vector<MarkedIds> encoded;
  for (const Example& example : examples) {
    const bool is_chat =
        example.form == Example::Form::messages ||
        (example.form == Example::Form::completion && !tokenizer.chat_template().empty());
    if (is_chat && !format) format.emplace(tokenizer, folder);
    encoded.push_back(is_chat ? format->encode(example.messages)
                              : encode_document(example, tokenizer));
  }
  return encoded;
}

}  // namespace example
