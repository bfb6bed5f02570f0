#include "chat_format.hpp"

#include <algorithm>
#include <array>
#include <ctime>
#include <string_view>
#include <utility>

#include "chat_template.hpp"
#include "examples/support/text.hpp"
#include "framework/core/error.hpp"
#include "tokenizer/unicode.hpp"

namespace example {
namespace {

// The code by which each format is known: that of a turn, and that which starts an answer.
constexpr std::array chatml_code = {
    "{'<|im_start|>'+message.role+'\n'+message.content+'<|im_end|>\n'}",
    "{ifadd_generation_prompt}{'<|im_start|>assistant\n'}{endif}"};
constexpr std::array llama3_code = {
    "'<|start_header_id|>'+message.role+'<|end_header_id|>\n\n'+message.content|trim+'<|eot_id|>'}",
    "{ifadd_generation_prompt}{'<|start_header_id|>assistant<|end_header_id|>\n\n'}{endif}"};

constexpr std::string_view chatml_system = "<|im_start|>system\n";
constexpr std::string_view chatml_given_system =
    "{'<|im_start|>system\n'+messages[0].content+'<|im_end|>\n'}";
constexpr std::string_view chatml_end = "<|im_end|>\n";
constexpr std::string_view knowledge_date = "Cutting Knowledge Date: December 2023\n";
constexpr std::string_view fixed_date = "26 Jul 2024";
constexpr const char* date_format = "%d %b %Y";

/// The strings that the formats' templates have, but for tools and a default system message.
constexpr auto usual_literals = std::to_array<std::string_view>(
    {"", "system", "user", "assistant", "<|im_start|>", "\n", chatml_end, "<|im_start|>assistant\n",
     "<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>",
     "<|start_header_id|>assistant<|end_header_id|>\n\n"});
constexpr auto dated_literals = std::to_array<std::string_view>(
    {"<|start_header_id|>system<|end_header_id|>\n\n", knowledge_date, "Today Date: ", "\n\n",
     fixed_date, date_format});

std::string date_today() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> text{};
  return {text.data(),
          std::strftime(text.data(), text.size(), date_format, localtime_r(&now, &local))};
}

/// As Python's `strip`.
std::string stripped(std::string_view text) {
  std::string kept;
  std::size_t size = 0;
  while (!text.empty()) {
    const auto [character, code] = take_character(text);
    const bool is_space = tokenization::is_white_space(code) || (code >= 0x1C && code <= 0x1F);
    if (!is_space || !kept.empty()) kept += character;
    if (!is_space) size = kept.size();
  }
  return kept.substr(0, size);
}

}  // namespace

void MarkedIds::append(const Ids& more, bool are_answer) {
  ids.insert(ids.end(), more.begin(), more.end());
  is_answer.resize(ids.size(), are_answer);
}

ChatFormat::ChatFormat(Tokenizer tokenizer, const std::string& folder)
    : tokenizer_(std::move(tokenizer)) {
  const std::string& jinja = tokenizer_.chat_template();
  if (jinja.empty())
    throw ember::Error(folder + " has no chat_template, so it cannot take messages");
  const auto refuse = [&](const std::string& reason) {
    throw ember::Error(folder +
                       ": only ChatML and Llama 3's format are supported, but its chat_template " +
                       reason);
  };
  const auto marker = [&](const std::string& token) {
    const auto id = tokenizer_.id_of(token);
    if (!id) refuse("writes " + token + ", which is no token");
    return *id;
  };
  const TemplateOutline outline = outline_of(jinja);
  const auto has = [&](std::string_view code) {
    return outline.code.find(code) != std::string::npos;
  };

  if (std::ranges::all_of(chatml_code, has)) {
    start_of_turn_ = marker("<|im_start|>");
    end_of_turn_ = marker("<|im_end|>");
  } else if (std::ranges::all_of(llama3_code, has)) {
    start_of_turn_ = marker("<|start_header_id|>");
    end_of_role_ = marker("<|end_header_id|>");
    end_of_turn_ = marker("<|eot_id|>");
  } else {
    refuse("is \"" + one_line(jinja, 200) + '"');
  }
  if (!outline.text.empty())
    refuse("also has text between its tags: \"" + one_line(outline.text, 60) + '"');
  if (has("eos_token")) refuse("also writes eos_token");
  if (has("bos_token")) start_of_text_ = tokenizer_.start_of_text();
  if (end_of_role_ && has(knowledge_date)) {
    default_system_ = "";
    system_preamble_ = std::string(knowledge_date) + "Today Date: " +
                       (has("strftime_now") ? date_today() : std::string(fixed_date)) + "\n\n";
  }

  for (const auto& [text, is_for_tools] : outline.literals) {
    if (is_for_tools || (text == chatml_system && has(chatml_given_system))) continue;
    const std::size_t frame = chatml_system.size() + chatml_end.size();
    if (text.starts_with(chatml_system) && text.ends_with(chatml_end) && !default_system_ &&
        has("messages[0].role")) {
      default_system_ = text.substr(chatml_system.size(), text.size() - frame);
    } else if (std::ranges::count(usual_literals, text) == 0 &&
               (system_preamble_.empty() || std::ranges::count(dated_literals, text) == 0)) {
      refuse("also has \"" + one_line(text, 60) + '"');
    }
  }
}

Ids ChatFormat::open_turn(const std::string& role, const std::string& content) const {
  Ids ids = {start_of_turn_};
  const auto add = [&](const std::string& text) {
    const Ids more =
        tokenizer_.encode(text, {.add_special_tokens = false, .split_special_tokens = true});
    ids.insert(ids.end(), more.begin(), more.end());
  };
  if (end_of_role_) {
    add(role);
    ids.push_back(*end_of_role_);
    add("\n\n" + content);
  } else {
    add(role + '\n' + content);
  }
  return ids;
}

MarkedIds ChatFormat::encode(std::span<const Message> messages) const {
  MarkedIds result;
  if (start_of_text_) result.append({*start_of_text_}, false);
  const auto add = [&](const Message& message) {
    std::string content = end_of_role_ ? stripped(message.content) : message.content;
    if (result.ids.size() <= 1) content.insert(0, system_preamble_);
    const Ids turn = open_turn(message.role, content);
    // The header's last token may have merged with the content's first.
    const Ids header = open_turn(message.role, "");
    const auto body = std::ranges::mismatch(turn, header).in1;
    const bool is_answer = message.role == "assistant";
    result.append({turn.begin(), body}, false);
    result.append({body, turn.end()}, is_answer);
    result.append({end_of_turn_}, is_answer);
    if (!end_of_role_) result.append(tokenizer_.encode("\n", {.add_special_tokens = false}), false);
  };
  if (default_system_ && (messages.empty() || messages.front().role != "system"))
    add({"system", *default_system_});
  for (const Message& message : messages) add(message);
  return result;
}

Ids ChatFormat::prompt(std::span<const Message> messages) const {
  MarkedIds result = encode(messages);
  result.append(open_turn("assistant", ""), false);
  return std::move(result.ids);
}

}  // namespace example
