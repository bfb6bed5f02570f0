#include "chat_examples.hpp"

#include <algorithm>
#include <cstdio>
#include <optional>
#include <set>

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

using Keys = std::set<std::string>;

void add_other_keys(const Json& object, std::initializer_list<std::string_view> read,
                    Keys& others) {
  for (const auto& [key, value] : object.items()) {
    if (!value.is_null() && std::ranges::count(read, key) == 0) others.insert(key);
  }
}

void refuse_beside(const Json& object, const std::string& form, const char* key) {
  if (has_value(object, key))
    throw Error("expected one form of example, but got both \"" + form + "\" and \"" + key + '"');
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

Example form_in(const Json& object, Keys& unread) {
  if (has_value(object, "messages")) {
    refuse_tools(object);
    if (!object.at("messages").is_array()) throw Error("expected a list as \"messages\"");
    Example example{Example::Form::messages, {}};
    for (const Json& message : object.at("messages")) {
      example.messages.push_back(message_in(message));
      add_other_keys(message, {"role", "content", "weight"}, unread);
    }
    for (const char* key : {"completion", "text"}) refuse_beside(object, "messages", key);
    // Published chats often repeat their first question as "prompt".
    if (has_value(object, "prompt") &&
        std::ranges::count(example.messages, string_under(object, "prompt"), &Message::content) ==
            0)
      refuse_beside(object, "messages", "prompt");
    if (std::ranges::count(example.messages, "assistant", &Message::role) == 0)
      throw Error("no message is the assistant's, so there is nothing to learn");
    return example;
  }
  if (has_value(object, "text")) {
    for (const char* key : {"prompt", "completion", "system"}) refuse_beside(object, "text", key);
    const Message text{"assistant", string_under(object, "text")};
    return {Example::Form::text, {text}};
  }
  if (has_value(object, "prompt") || has_value(object, "completion")) {
    const Message prompt{"user", string_under(object, "prompt")};
    const Message completion{"assistant", string_under(object, "completion")};
    return {Example::Form::completion, {prompt, completion}};
  }
  throw Error(
      R"(expected an object with "messages", with "prompt" and "completion", or with "text")");
}

Example example_in(const Json& object, Keys& unread) {
  Example example = form_in(object, unread);
  add_other_keys(object, {"messages", "prompt", "completion", "text", "system"}, unread);
  const Message system{"system", has_value(object, "system") ? string_under(object, "system") : ""};
  if (system.content.empty()) return example;
  if (example.messages.front().role == "system")
    throw Error("expected one system message, but got \"system\" and another in \"messages\"");
  example.form = Example::Form::messages;
  example.messages.insert(example.messages.begin(), system);
  return example;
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
  Keys unread;
  for (std::int64_t number = 1; !lines.empty(); ++number) {
    const std::string_view line = lines.substr(0, lines.find('\n'));
    lines.remove_prefix(std::min(line.size() + 1, lines.size()));
    if (line.find_first_not_of(" \t") == std::string::npos) continue;
    const auto place = [&] { return path + ", line " + std::to_string(number) + ": "; };
    try {
      examples.push_back(example_in(Json::parse(line), unread));
    } catch (const Json::exception& error) {
      throw Error(place() +
                  "expected a whole JSON object on each line: " + one_line(error.what(), 200));
    } catch (const Error& error) {
      throw Error(place() + error.what());
    }
  }
  if (examples.empty()) throw Error(path + " has no examples");
  std::string names;
  for (const std::string& key : unread) names += (names.empty() ? "\"" : ", \"") + key + '"';
  if (!names.empty())
    std::fprintf(stderr, "%s: these keys are not read: %s\n", path.c_str(),
                 one_line(names, 300).c_str());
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
