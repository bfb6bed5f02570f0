#include "framework/data/tables/row_reader.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstring>

namespace ember::detail {
namespace {

/// Neither a quote nor part of a space, so that a cell that starts and ends so stands as it is.
bool is_plain(char c) { return static_cast<signed char>(c) > '"'; }

/// The first delimiter or line end, or else `end`. It tests eight bytes at a time (SWAR).
const char* end_of_cell(const char* at, const char* end, char delimiter) {
  constexpr std::uint64_t ones = 0x0101010101010101;
  for (std::uint64_t word = 0; std::endian::native == std::endian::little && end - at >= 8;
       at += 8) {
    std::memcpy(&word, at, sizeof word);
    const auto matches = [&](char c) {
      const std::uint64_t difference = word ^ (ones * static_cast<unsigned char>(c));
      return (difference - ones) & ~difference & (ones << 7);
    };
    if (const std::uint64_t found = matches(delimiter) | matches('\n'); found != 0)
      return at + std::countr_zero(found) / 8;
  }
  while (at != end && *at != delimiter && *at != '\n') ++at;
  return at;
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view no_break = "\xC2\xA0";
  const auto is_blank = [](char c) { return c == ' ' || c == '\t' || c == '\n'; };
  while (!text.empty() && (is_blank(text.front()) || text.starts_with(no_break)))
    text.remove_prefix(is_blank(text.front()) ? 1 : no_break.size());
  while (!text.empty() && (is_blank(text.back()) || text.ends_with(no_break)))
    text.remove_suffix(is_blank(text.back()) ? 1 : no_break.size());
  return text;
}

bool RowReader::next(TextRow& row) {
  if (rest_.empty() || !fault_.empty()) return false;
  row.line = line_;
  row.cells.clear();
  row.unescaped.clear();
  const char delimiter = dialect_.delimiter;
  const char* const end = rest_.data() + rest_.size();
  const char* const first = end - rest_.size();
  const char* at = first;
  for (;; ++at) {
    const char* const start = at;
    at = end_of_cell(start, end, delimiter);
    if (at == start ? delimiter != ' ' && delimiter != '"' : is_plain(*start) && is_plain(at[-1])) {
      row.cells.emplace_back(start, at);
    } else {
      std::string_view text(start, end);
      row.cells.push_back(read_cell(text, row));
      if (!fault_.empty()) return false;
      at = end - text.size();
    }
    if (at == end || *at == '\n') break;
  }
  row.extent = row.width();
  while (row.extent > 0 && trimmed(row.cells[row.extent - 1]).empty()) --row.extent;
  row.text = {first, at};
  rest_ = {at == end ? end : at + 1, end};
  ++line_;
  return true;
}

void RowReader::skip_blanks(std::string_view& text) const {
  while (text.starts_with(' ') || (text.starts_with('\t') && dialect_.delimiter != '\t'))
    text.remove_prefix(1);
}

std::string_view RowReader::read_cell(std::string_view& text, TextRow& row) {
  skip_blanks(text);
  std::string_view cell;
  if (dialect_.quoting && text.starts_with('"') && read_quoted(text, row, cell)) return cell;
  const char* const end = end_of_cell(text.data(), text.data() + text.size(), dialect_.delimiter);
  cell = text.substr(0, end - text.data());
  text.remove_prefix(cell.size());
  return trimmed(cell);
}

/// False if the quotes are only part of the cell's text, as in: "Dune" is long.
bool RowReader::read_quoted(std::string_view& text, TextRow& row, std::string_view& cell) {
  const std::size_t first_quote = text.find('"', 1);
  std::size_t close = first_quote;
  while (close != std::string_view::npos && text.substr(close).starts_with("\"\""))
    close = text.find('"', close + 2);
  if (close == std::string_view::npos) {
    fault_ = fmt::format("line {}: the quote that opens a cell is never closed", line_);
    return is_unclosed_ = true;
  }
  const std::string_view inside = text.substr(1, close - 1);
  const std::int64_t line_ends = std::ranges::count(inside, '\n');
  std::string_view after = text.substr(close + 1);
  if (dialect_.delimiter != ' ') skip_blanks(after);
  if (!after.empty() && after.front() != dialect_.delimiter && after.front() != '\n') {
    if (line_ends == 0 && inside.find(dialect_.delimiter) == std::string_view::npos) return false;
    fault_ = fmt::format(
        "line {}: a quoted cell goes on after its closing quote{}. Close the cell, or write each "
        "quote inside it twice.",
        line_, line_ends > 0 ? fmt::format(" on line {}", line_ + line_ends) : "");
    return true;
  }
  cell = inside;
  if (close != first_quote) {
    std::string& plain = row.unescaped.emplace_front();
    for (std::size_t i = 0; i < inside.size(); i += inside[i] == '"' ? 2 : 1) plain += inside[i];
    cell = plain;
  }
  line_ += line_ends;
  text = after;
  return true;
}

}  // namespace ember::detail
