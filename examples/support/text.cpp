#include "text.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <memory>
#include <utility>

#include "framework/core/error.hpp"
#include "framework/data/text_file.hpp"

namespace example {
namespace {

using Code = utf8proc_int32_t;

const utf8proc_uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

bool stands_alone(Code code) {
  static constexpr std::array<std::pair<Code, Code>, 8> scripts{{
      {0x0E00, 0x0EFF},    // Thai and Lao
      {0x1000, 0x109F},    // Burmese
      {0x1780, 0x17FF},    // Khmer
      {0x3005, 0x30FF},    // kana
      {0x3400, 0x9FFF},    // Han
      {0xAC00, 0xD7AF},    // Hangul, whose particles join the word before them
      {0xF900, 0xFAFF},    // more Han
      {0x20000, 0x3FFFF},  // rare Han
  }};
  return std::ranges::any_of(
      scripts, [&](const auto& range) { return code >= range.first && code <= range.second; });
}

enum class Kind { space, letter, accent, alone, punctuation };

Kind kind_of(Code code) {
  if (code < 0x80) {
    if (std::isalnum(code) != 0) return Kind::letter;
    return std::isgraph(code) != 0 ? Kind::alone : Kind::space;
  }
  const char* category = utf8proc_category_string(code);
  switch (category[0]) {
    case 'L':
    case 'N': return stands_alone(code) ? Kind::alone : Kind::letter;
    case 'M': return Kind::accent;
    case 'P': return Kind::punctuation;
    case 'Z': return Kind::space;
    default: return Kind::alone;
  }
}

char plain_punctuation(Code code) {
  if (code == U'‘' || code == U'’') return '\'';
  switch (utf8proc_category(code)) {
    case UTF8PROC_CATEGORY_PD: return '-';
    case UTF8PROC_CATEGORY_PI:
    case UTF8PROC_CATEGORY_PF: return '"';
    case UTF8PROC_CATEGORY_PS: return '(';
    case UTF8PROC_CATEGORY_PE: return ')';
    default: return '.';
  }
}

}  // namespace

std::pair<std::string_view, Code> take_character(std::string_view& text) {
  Code code = 0;
  const auto size = utf8proc_iterate(bytes_of(text), std::ssize(text), &code);
  const std::string_view character = text.substr(0, size > 0 ? size : 1);
  text.remove_prefix(character.size());
  return {character, size > 0 ? code : 0xFFFD};
}

std::string take_whole_characters(std::string& text) {
  const auto continues = [](char byte) { return (byte & 0xC0) == 0x80; };
  std::string whole;
  std::string_view rest = text;
  while (!rest.empty()) {
    const auto needed = static_cast<std::uint8_t>(utf8proc_utf8class[*bytes_of(rest)]);
    if (rest.size() < needed && std::ranges::all_of(rest.substr(1), continues)) break;
    whole += utf8_of(take_character(rest).second);
  }
  text = std::string(rest);
  return whole;
}

std::string utf8_of(Code code_point) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(code_point, bytes.data())};
}

std::vector<std::string_view> pieces_of(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of(separators), text.size());
    if (end > 0) pieces.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return pieces;
}

std::vector<std::string> read_lines(const std::string& path) {
  const std::string text = ember::data::read_text(path);
  const std::vector<std::string_view> lines = pieces_of(text, "\n");
  return {lines.begin(), lines.end()};
}

std::string folded(std::string_view text) {
  if (std::ranges::all_of(text, [](char byte) { return (byte & 0x80) == 0; })) {
    std::string lower(text);
    for (char& letter : lower) letter = static_cast<char>(std::tolower(letter));
    return lower;
  }
  constexpr int options = UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE;
  utf8proc_uint8_t* mapped = nullptr;
  const auto size = utf8proc_map(bytes_of(text), std::ssize(text), &mapped,
                                 static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<void, void (*)(void*)> owner(mapped, std::free);
  if (size < 0) throw ember::Error(one_line(text, 40) + ": " + utf8proc_errmsg(size));
  return {mapped, mapped + size};
}

std::vector<std::string> words_of(std::string_view text) {
  const std::string plain = folded(text);
  std::vector<std::string> words;
  Kind before = Kind::space;
  for (std::string_view rest = plain; !rest.empty();) {
    const auto [character, code] = take_character(rest);
    const Kind kind = kind_of(code);
    if (kind == Kind::accent) {
      if (before != Kind::space) words.back() += character;
      continue;
    }
    if (kind == Kind::letter && before == Kind::letter) {
      words.back() += character;
    } else if (kind == Kind::punctuation) {
      words.emplace_back(1, plain_punctuation(code));
    } else if (kind != Kind::space) {
      words.emplace_back(character);
    }
    before = kind;
  }
  return words;
}

std::string one_line(std::string_view text, std::size_t characters) {
  std::string line;
  while (!text.empty()) {
    const auto [character, code] = take_character(text);
    if (kind_of(code) != Kind::space) {
      line += character;
    } else if (!line.empty() && !line.ends_with(' ')) {
      line += ' ';
    }
  }
  if (line.ends_with(' ')) line.pop_back();
  std::string_view rest = line;
  for (; characters > 0 && !rest.empty(); --characters) take_character(rest);
  return rest.empty() ? line : line.substr(0, line.size() - rest.size()) + "...";
}

std::uint64_t hash_of(std::string_view bytes) {
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
  return hash;
}

}  // namespace example
