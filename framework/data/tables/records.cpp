#include "framework/data/tables/records.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace ember::detail {

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view no_break = "\xC2\xA0";
  const auto is_blank = [](char c) { return c == ' ' || c == '\t' || c == '\n'; };
  while (!text.empty() && (is_blank(text.front()) || text.starts_with(no_break)))
    text.remove_prefix(is_blank(text.front()) ? 1 : no_break.size());
  while (!text.empty() && (is_blank(text.back()) || text.ends_with(no_break)))
    text.remove_suffix(is_blank(text.back()) ? 1 : no_break.size());
  return text;
}

Records::Records(std::string_view text, std::int64_t first_line, char delimiter, bool quoting,
                 std::size_t most_rows)
    : delimiter_(delimiter), quoting_(quoting), line_(first_line) {
  for (; !text.empty() && rows_.size() < most_rows; ++line_) {
    Row row{.line = line_, .first_cell = bounds_.size() - 1};
    for (bool more = true; more;) {
      read_cell(text);
      if (!fault_.empty()) return;
      bounds_.push_back(cells_.size());
      ++row.width;
      if (!trimmed(cell(row, row.width - 1)).empty()) row.extent = row.width;
      more = !text.empty() && text.front() != '\n';
      if (!text.empty()) text.remove_prefix(1);
    }
    if (row.extent > 0) rows_.push_back(row);
  }
}

std::string_view Records::cell(const Row& row, std::size_t column) const {
  if (column >= row.width) return {};
  const std::size_t index = row.first_cell + column;
  return std::string_view(cells_).substr(bounds_[index], bounds_[index + 1] - bounds_[index]);
}

void Records::skip_blanks(std::string_view& text) const {
  while (text.starts_with(' ') || (text.starts_with('\t') && delimiter_ != '\t'))
    text.remove_prefix(1);
}

void Records::read_cell(std::string_view& text) {
  skip_blanks(text);
  if (quoting_ && text.starts_with('"') && read_quoted(text)) return;
  const auto end = std::ranges::find_if(text, [&](char c) { return c == delimiter_ || c == '\n'; });
  cells_ += trimmed({text.begin(), end});
  text = {end, text.end()};
}

/// False if the quotes are only part of the cell's text, as in: "Dune" is long.
bool Records::read_quoted(std::string_view& text) {
  std::size_t close = text.find('"', 1);
  while (close != std::string_view::npos && text.substr(close).starts_with("\"\""))
    close = text.find('"', close + 2);
  if (close == std::string_view::npos) {
    fault_ = fmt::format("line {}: the quote that opens a cell is never closed", line_);
    return true;
  }
  const std::string_view inside = text.substr(1, close - 1);
  const std::int64_t line_ends = std::ranges::count(inside, '\n');
  std::string_view after = text.substr(close + 1);
  if (delimiter_ != ' ') skip_blanks(after);
  if (!after.empty() && after.front() != delimiter_ && after.front() != '\n') {
    if (line_ends == 0 && inside.find(delimiter_) == std::string_view::npos) return false;
    fault_ = fmt::format(
        "line {}: a quoted cell goes on after its closing quote{}. Close the cell, or write each "
        "quote inside it twice.",
        line_, line_ends > 0 ? fmt::format(" on line {}", line_ + line_ends) : "");
    return true;
  }
  for (std::size_t i = 0; i < inside.size(); i += inside[i] == '"' ? 2 : 1) cells_ += inside[i];
  line_ += line_ends;
  text = after;
  return true;
}

}  // namespace ember::detail
