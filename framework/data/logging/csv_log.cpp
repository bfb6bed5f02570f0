#include <algorithm>
#include <charconv>
#include <string_view>
#include <utility>

#include "framework/core/fail.hpp"
#include "framework/data/logging/log_file.hpp"
#include "framework/data/logs.hpp"

namespace ember::data {
namespace {

std::string cell_of(const std::string& name) {
  if (name.find_first_of(",\"\r\n") == std::string::npos) return name;
  std::string quoted = "\"";
  for (const char letter : name) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

std::string header_of(const std::vector<std::string>& columns) {
  std::string header = "step";
  for (const std::string& name : columns) {
    if (name == "step" || std::ranges::count(columns, name) > 1)
      fail("CsvLog: there would be two columns named \"{}\"", name);
    header.append(",").append(cell_of(name));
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

CsvLog::CsvLog(const std::string& path, std::vector<std::string> columns, const LogOptions& options)
    : columns_(std::move(columns)) {
  const std::string header = header_of(columns_) + '\n';
  file_ = std::make_shared<detail::LogFile>("CsvLog", path);
  const std::string earlier = file_->contents();
  if (header.starts_with(earlier)) {
    file_->append(std::string_view(header).substr(earlier.size()));
  } else if (earlier.starts_with(header)) {
    const std::string_view rows = std::string_view(earlier).substr(header.size());
    file_->cut_to(header.size() + rows_to_keep(rows, options.purge_step).size());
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
