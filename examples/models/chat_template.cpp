#include "chat_template.hpp"

#include <algorithm>
#include <array>

#include "examples/support/text.hpp"

namespace example {
namespace {

constexpr std::string_view jinja_spaces = " \t\r\n";

std::string_view take_prefix(std::string_view& text, std::size_t size) {
  const std::string_view prefix = text.substr(0, size);
  text.remove_prefix(prefix.size());
  return prefix;
}

/// Takes all before the next tag off the text.
std::string_view take_text(std::string_view& text) {
  std::size_t size = 0;
  for (; size < text.size(); ++size) {
    const std::string_view next = text.substr(size, 2);
    if (next == "{{" || next == "{%" || next == "{#") break;
  }
  return take_prefix(text, size);
}

bool starts_with_quote(std::string_view text) {
  return text.starts_with('\'') || text.starts_with('"');
}

/// Takes a quoted string off the text.
std::string take_string(std::string_view& text) {
  const std::string_view quote = take_prefix(text, 1);
  std::string value;
  while (!text.empty()) {
    std::string_view letter = take_prefix(text, 1);
    if (letter == quote) break;
    if (letter == "\\" && text.starts_with('n')) {
      take_prefix(text, 1);
      letter = "\n";
    } else if (letter == "\\" && starts_with_quote(text)) {
      letter = take_prefix(text, 1);
    }
    value += letter;
  }
  return value;
}

/// Takes the rest of a tag off the text, and gives its code.
std::string take_code(std::string_view& text, std::string_view end,
                      std::vector<TemplateOutline::Literal>& literals) {
  std::string code;
  while (!text.empty() && !text.starts_with(end)) {
    if (!starts_with_quote(text)) {
      if (const char letter = take_prefix(text, 1)[0];
          jinja_spaces.find(letter) == std::string::npos)
        code += letter;
      continue;
    }
    const std::string value = take_string(text);
    if (code.ends_with('[') && text.starts_with(']') && (value == "role" || value == "content")) {
      code.back() = '.';
      code += value;
      text.remove_prefix(1);
      continue;
    }
    if (code.ends_with("'+")) {
      code.resize(code.size() - 2);
    } else {
      code += '\'';
      literals.emplace_back();
    }
    code += value + '\'';
    literals.back().text += value;
  }
  take_prefix(text, end.size());
  return code;
}

/// Whether a condition is surely false in a chat without tools.
bool needs_tools(std::string_view condition) {
  static constexpr auto tests = std::to_array<std::string_view>(
      {"tools", "toolsisnotnone", "nottoolsisnone", "builtin_toolsisdefined", "message.tool_calls",
       "'tool_calls'inmessage", "message.role=='tool'", "message.role=='ipython'"});
  if (condition.find('(') != std::string::npos) return false;
  if (const std::size_t at = condition.find(" or "); at != std::string::npos)
    return needs_tools(condition.substr(0, at)) && needs_tools(condition.substr(at + 4));
  if (const std::size_t at = condition.find(" and "); at != std::string::npos)
    return needs_tools(condition.substr(0, at)) || needs_tools(condition.substr(at + 5));
  std::vector<TemplateOutline::Literal> ignored;
  return std::ranges::count(tests, take_code(condition, "%}", ignored)) != 0;
}

/// Opens or closes a block. `within_tools` says of each open one whether it needs tools to run.
void follow_statement(std::string_view source, std::vector<bool>& within_tools) {
  const std::string line = one_line(source.substr(0, source.find_last_not_of("-%}") + 1));
  std::string_view rest = line;
  const std::string_view word = take_prefix(rest, rest.find_first_of(" ("));
  const bool goes_on = word == "elif" || word == "else";
  if ((goes_on || word == "endif" || word == "endfor") && within_tools.size() > 1)
    within_tools.pop_back();
  if (word == "for") take_prefix(rest, std::min(rest.find(" in "), rest.size()) + 4);
  if (goes_on || word == "if" || word == "for")
    within_tools.push_back(within_tools.back() || (rest.size() < 1000 && needs_tools(rest)));
}

}  // namespace

TemplateOutline outline_of(std::string_view jinja) {
  TemplateOutline outline;
  std::vector<bool> within_tools = {false};  // for the whole, and for each open block
  std::string_view tag;
  std::string code;
  if (jinja.ends_with('\n')) jinja.remove_suffix(1);
  while (!jinja.empty()) {
    // Spaces beside a "-" are dropped, and by transformers also a statement's line end and indent.
    std::string_view text = take_text(jinja);
    if (tag != "{{" && !tag.empty() && text.starts_with('\n')) text.remove_prefix(1);
    tag = take_prefix(jinja, 2);
    const bool is_stripped = code.ends_with('-') || jinja.starts_with('-');
    const std::string_view dropped = is_stripped ? jinja_spaces : tag != "{{" ? " \t" : "";
    if (text.find_first_not_of(dropped) != std::string::npos) outline.text += text;

    if (tag == "{#") {
      code = take_prefix(jinja, jinja.find("#}"));
      take_prefix(jinja, 2);
      continue;
    }
    if (jinja.starts_with('-')) jinja.remove_prefix(1);
    const std::size_t first = outline.literals.size();
    const std::string_view source = jinja;
    code = take_code(jinja, tag == "{{" ? "}}" : "%}", outline.literals);
    if (tag == "{%") follow_statement(source.substr(0, source.size() - jinja.size()), within_tools);
    const bool asks_of_tools = tag == "{%" &&
                               (code.starts_with("if") || code.starts_with("elif")) &&
                               code.find("tool") != std::string::npos;
    for (std::size_t i = first; i < outline.literals.size(); ++i)
      outline.literals[i].is_for_tools = within_tools.back() || asks_of_tools;
    outline.code += '{' + code.substr(0, code.size() - code.ends_with('-')) + '}';
  }
  return outline;
}

}  // namespace example
