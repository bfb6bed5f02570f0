#include <algorithm>
#include <array>
#include <charconv>
#include <string_view>
#include <unordered_set>
#include <utility>

#include "framework/core/fail.hpp"
#include "framework/core/valid_utf8.hpp"
#include "framework/data/logging/log_file.hpp"
#include "framework/data/logs.hpp"

namespace ember::data {
namespace {

bool starts_formula(std::string_view text) {
  // Spreadsheets may trim blanks. Skipping apostrophes keeps "'=a" apart from the cell of "=a".
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n'"), text.size()));
  if (text.starts_with('+') || text.starts_with('-'))
    return text.find_first_not_of("0123456789.", 1) != std::string_view::npos;
  return std::ranges::any_of(std::array{"=", "@", "＝", "＋", "－", "＠"},
                             [&](const char* sign) { return text.starts_with(sign); });
}

/// A spreadsheet may split at several delimiters at once.
bool has_formula_within(std::string_view text) {
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find_first_of(",;\t", start), text.size());
    if (start > 0 && starts_formula(text.substr(start, end - start))) return true;
    start = end + 1;
  }
  return false;
}

std::string quoted_cell(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

std::string header_of(const std::vector<std::string>& columns) {
  std::string header = "step";
  std::unordered_set<std::string> cells{header};
  for (const std::string& name : columns) {
    const auto [cell, is_new] = cells.insert(csv_cell(name));
    if (!is_new) fail("CsvLog: there would be two columns named \"{}\"", name);
    header.append(",").append(*cell);
  }
  return header;
}

/// Logs from earlier releases have the names as they are, formulas included.
std::string unguarded_header_of(const std::vector<std::string>& columns) {
  std::string header = "step";
  for (const std::string& name : columns) {
    const bool is_plain = name.find_first_of(",\"\r\n") == std::string::npos;
    header.append(",").append(is_plain ? name : quoted_cell(name));
  }
  return header;
}

/// Leaves out a row that a kill cut short, and the last rows back to `purge_step`.
std::string_view rows_to_keep(std::string_view rows, std::optional<std::int64_t> purge_step) {
  rows = rows.substr(0, rows.rfind('\n') + 1);
  while (purge_step && !rows.empty()) {
    const std::size_t start = rows.substr(0, rows.size() - 1).rfind('\n') + 1;
    std::int64_t step = *purge_step;
    std::from_chars(rows.begin() + start, rows.end(), step);
    if (step < *purge_step) break;
    rows = rows.substr(0, start);
  }
  return rows;
}

}  // namespace

std::string csv_cell(std::string_view text, char delimiter) {
  std::string cell = starts_formula(text) ? "'" : "";
  cell += detail::valid_utf8(text);
  if (cell.find_first_of(std::string{delimiter, '"', '\r', '\n'}) == std::string::npos &&
      !has_formula_within(cell)) {
    return cell;
  }
  return quoted_cell(cell);
}

CsvLog::CsvLog(const std::string& path, std::vector<std::string> columns, const LogOptions& options)
    : columns_(std::move(columns)) {
  const std::string header = header_of(columns_) + '\n';
  file_ = std::make_shared<detail::LogFile>("CsvLog", path);
  const std::string earlier = file_->contents();
  const std::string unguarded = unguarded_header_of(columns_) + '\n';
  const std::string& found = earlier.starts_with(header) ? header : unguarded;
  if (earlier.starts_with(found)) {
    const std::string_view rows = std::string_view(earlier).substr(found.size());
    file_->cut_to(found.size() + rows_to_keep(rows, options.purge_step).size());
  } else if (header.starts_with(earlier) || unguarded.starts_with(earlier)) {
    file_->cut_to(0);
    file_->append(header);
  } else {
    fail("CsvLog: {} exists, but its first line is not \"{}\". Move it, or log to another file.",
         path, header_of(columns_));
  }
}

void CsvLog::write(std::int64_t step, const Scalars& values) {
  std::vector<std::string> cells(columns_.size());
  for (const auto& [name, value] : values) {
    const auto column = std::ranges::find(columns_, name);
    if (column == columns_.end())
      fail("CsvLog::write: \"{}\" is none of the columns {}", name, header_of(columns_));
    cells[column - columns_.begin()] = fmt::format("{}", value);
  }
  std::string row = std::to_string(step);
  for (const std::string& cell : cells) row.append(",").append(cell);
  file_->append(row + '\n');
}

}  // namespace ember::data
