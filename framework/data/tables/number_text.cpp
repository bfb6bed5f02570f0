#include "framework/data/tables/number_text.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <string>

#include "framework/data/tables/row_reader.hpp"

namespace ember::detail {
namespace {

/// Takes the first of the prefixes that `text` starts with off it.
bool take(std::string_view& text, std::initializer_list<std::string_view> prefixes) {
  for (const std::string_view prefix : prefixes) {
    if (!text.starts_with(prefix)) continue;
    text.remove_prefix(prefix.size());
    return true;
  }
  return false;
}

std::string_view take_digits(std::string_view& text) {
  const auto end = std::ranges::find_if(text, [](char c) { return c < '0' || c > '9'; });
  const std::string_view digits(text.begin(), end);
  text.remove_prefix(digits.size());
  return digits;
}

/// A number as C writes it.
bool read_plain(std::string_view text, double& number) {
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && stop == text.data() + text.size();
}

}  // namespace

std::optional<double> parse_number(std::string_view text, char decimal) {
  if (double plain = 0; decimal == '.' && read_plain(text, plain)) return plain;
  text = trimmed(text);
  const bool negative = take(text, {"-", "\u2212"});
  if (!negative) take(text, {"+"});

  const std::string_view other_mark = decimal == '.' ? "," : ".";
  std::string plain(take_digits(text));
  if (!plain.empty() && plain.size() <= 3 && plain[0] != '0') {
    while (take(text, {other_mark, " ", "'", "\u00A0", "\u2009", "\u202F", "\u2019"})) {
      const std::string_view group = take_digits(text);
      if (group.size() != 3) return {};
      plain += group;
    }
  }
  if (text.starts_with('-') || text.find(other_mark) != std::string_view::npos) return {};
  for (const char c : text) plain += c == decimal ? '.' : c;

  double number = 0;
  if (!read_plain(plain, number)) return {};
  return negative ? -number : number;
}

bool is_number(std::string_view text) { return parse_number(text, '.') || parse_number(text, ','); }

std::optional<bool> parse_boolean(std::string_view text) {
  text = trimmed(text);
  if (text == "True" || text == "TRUE" || text == "true") return true;
  if (text == "False" || text == "FALSE" || text == "false") return false;
  return {};
}

bool is_missing(std::string_view text) {
  static constexpr auto spellings = std::to_array<std::string_view>(
      {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "-", "?"});
  return std::ranges::find(spellings, trimmed(text)) != spellings.end();
}

}  // namespace ember::detail
