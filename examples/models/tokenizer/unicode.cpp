#include "unicode.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <map>
#include <unordered_map>
#include <vector>

#include "examples/support/text.hpp"

namespace example::tokenization {
namespace {

const std::array<std::string, 256>& byte_spellings() {
  static const auto spellings = [] {
    std::array<std::string, 256> all;
    for (int byte = 0, spare = 0x100; byte < 256; ++byte) {
      const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      all[byte] = utf8_of(visible ? byte : spare++);
    }
    return all;
  }();
  return spellings;
}

/// The size of the first character, or 0 if it is not valid.
std::size_t character_size(std::string_view text) {
  const auto [character, code] = take_character(text);
  return code == 0xFFFD && character.size() == 1 ? 0 : character.size();
}

int combining_class(std::int32_t code) { return utf8proc_get_property(code)->combining_class; }

}  // namespace

std::string spell_bytes(std::string_view bytes) {
  const auto& spellings = byte_spellings();
  std::string token;
  for (const unsigned char byte : bytes) token += spellings[byte];
  return token;
}

std::string unspell_bytes(std::string_view token) {
  static const auto bytes_by_spelling = [] {
    std::unordered_map<std::string_view, char> all;
    for (int byte = 0; byte < 256; ++byte) all[byte_spellings()[byte]] = static_cast<char>(byte);
    return all;
  }();
  std::string bytes;
  for (std::string_view rest = token; !rest.empty();) {
    const auto found = bytes_by_spelling.find(take_character(rest).first);
    if (found == bytes_by_spelling.end()) return std::string(token);
    bytes += found->second;
  }
  return bytes;
}

std::size_t valid_prefix(std::string_view text) {
  std::size_t valid = 0;
  while (valid < text.size()) {
    const std::size_t size = character_size(text.substr(valid));
    if (size == 0) break;
    valid += size;
  }
  return valid;
}

std::string with_replacement_characters(std::string_view bytes) {
  const auto starts_character = [](std::string_view some) {
    return character_size(std::string(some) + "\x80\x80") > some.size();
  };
  std::string text;
  while (true) {
    const std::size_t valid = valid_prefix(bytes);
    text += bytes.substr(0, valid);
    bytes.remove_prefix(valid);
    if (bytes.empty()) return text;
    std::size_t unfinished = 1;
    while (unfinished < bytes.size() && starts_character(bytes.substr(0, unfinished + 1)))
      ++unfinished;
    text += utf8_of(0xFFFD);
    bytes.remove_prefix(unfinished);
  }
}

bool is_white_space(std::int32_t code) {
  return (code >= '\t' && code <= '\r') || code == 0x85 || *utf8proc_category_string(code) == 'Z';
}

bool is_word_character(std::int32_t code) {
  const std::string_view category = utf8proc_category_string(code);
  const bool joins = code == 0x200C || code == 0x200D;
  return category[0] == 'L' || category[0] == 'M' || category == "Nd" || category == "Nl" ||
         category == "Pc" || joins;
}

std::int32_t take_last_character(std::string_view& text) {
  std::size_t start = text.size() - 1;
  while (start > 0 && (text[start] & 0xC0) == 0x80) --start;
  std::string_view last = text.substr(start);
  text = text.substr(0, start);
  return take_character(last).second;
}

std::string_view without_leading_space(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && is_white_space(take_character(rest).second);)
    text = rest;
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && is_white_space(take_last_character(rest));)
    text = rest;
  return text;
}

// utf8proc_map does all this, but takes quadratic time to order a long run of accents.
std::string in_normal_form(std::string_view text, NormalForm form) {
  if (std::ranges::all_of(text, [](char byte) { return (byte & 0x80) == 0; }))
    return std::string(text);

  const auto decompose = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE |
                                                        (form.compatibility ? UTF8PROC_COMPAT : 0));
  std::vector<std::int32_t> codes;
  std::array<std::int32_t, 18> parts{};  // the most that a character has, which U+FDFA does
  while (!text.empty()) {
    const auto count = utf8proc_decompose_char(take_character(text).second, parts.data(),
                                               parts.size(), decompose, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
  }

  const auto is_starter = [](std::int32_t code) { return combining_class(code) == 0; };
  for (auto end = codes.begin(); end != codes.end();) {
    const auto start = std::find_if_not(end, codes.end(), is_starter);
    end = std::find_if(start, codes.end(), is_starter);
    std::multimap<int, std::int32_t> marks;  // those of one class keep their order
    for (auto mark = start; mark != end; ++mark) marks.emplace(combining_class(*mark), *mark);
    std::transform(marks.begin(), marks.end(), start, [](const auto& mark) { return mark.second; });
  }

  if (form.composed) {
    const auto compose = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), compose));
  }
  std::string result;
  for (const std::int32_t code : codes) result += utf8_of(code);
  return result;
}

}  // namespace example::tokenization
