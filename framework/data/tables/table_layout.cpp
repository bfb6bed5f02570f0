#include "framework/data/tables/table_layout.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "framework/data/tables/number_text.hpp"
#include "framework/io/detail/text.hpp"

namespace ember::detail {
namespace {

using Row = Records::Row;

/// How many rows decide the layout.
constexpr std::size_t sample_rows = 1000;

/// The text from the first line that can belong to the table.
struct Body {
  std::string_view text;
  std::int64_t line = 1;

  void skip_line() {
    text.remove_prefix(std::min(text.find('\n'), text.size() - 1) + 1);
    ++line;
  }

  [[nodiscard]] Records split(char delimiter, bool quoting, std::size_t most_rows) const {
    Records records(text, line, delimiter, quoting, most_rows);
    // Many programs write tabs or plain lines with no quoting at all. But a file that also lacks
    // its last line end may have been cut short within a cell.
    const bool unquoted = (delimiter == '\t' || delimiter == '\n') && text.ends_with('\n');
    if (records.fault().empty() || !unquoted) return records;
    return {text, line, delimiter, false, most_rows};
  }
};

/// The first row from `start` on that has all the names.
std::optional<std::size_t> row_naming(const Records& records, const std::vector<std::string>& names,
                                      std::size_t start = 0) {
  std::set<std::wstring> wanted;
  for (const std::string& name : names) wanted.insert(name_key(name));
  for (std::size_t i = start; !names.empty() && i < std::min(records.rows().size(), sample_rows);
       ++i) {
    std::set<std::wstring> keys;
    for (std::size_t column = 0; column < records.rows()[i].width; ++column)
      keys.insert(name_key(records.cell(records.rows()[i], column)));
    if (std::ranges::includes(keys, wanted)) return i;
  }
  return {};
}

/// How well one delimiter explains the text.
struct Fit {
  bool has_names = false;
  std::size_t agreeing = 0;  ///< rows of the commonest width above 1; 0 if this is no table

  auto operator<=>(const Fit&) const = default;
};

Fit fit_of(const Records& records, const std::vector<std::string>& names) {
  const std::vector<Row>& rows = records.rows();
  std::map<std::size_t, std::size_t> rows_of_width;
  std::size_t agreeing = 0;
  for (const Row& row : rows)
    if (row.width > 1) agreeing = std::max(agreeing, ++rows_of_width[row.width]);
  // Below a title, the table fills most rows. A column of sentences has a comma now and then.
  const auto first = std::ranges::find_if(rows, [](const Row& row) { return row.width > 1; });
  const auto below = static_cast<std::size_t>(rows.end() - first);
  if (first != rows.begin() && (agreeing < 2 || 2 * agreeing <= below)) agreeing = 0;

  const std::optional<std::size_t> header = row_naming(records, names);
  return {header && rows[*header].width > 1 && (agreeing > 0 || names.size() > 1), agreeing};
}

char delimiter_of(const Body& body, const data::TableOptions& options) {
  char best = '\n';
  Fit best_fit;
  // The comma is last, since decimal commas can split every row as evenly as its semicolons do.
  for (const char delimiter : {'\t', ';', '|', ','}) {
    const Fit fit = fit_of(body.split(delimiter, options.quoting, sample_rows), options.columns);
    if (fit > best_fit) {
      best = delimiter;
      best_fit = fit;
    }
  }
  if (!best_fit.has_names && options.columns.size() == 1 &&
      row_naming(body.split('\n', options.quoting, sample_rows), options.columns)) {
    return '\n';
  }
  return best;
}

/// The first row that fills the columns which most rows fill. A title does not.
std::size_t first_full_row(const Records& records) {
  const std::vector<Row>& rows = records.rows();
  const auto is_filled = [&](const Row& row, std::size_t column) {
    return !trimmed(records.cell(row, column)).empty();
  };
  const std::size_t sampled = std::min(rows.size(), sample_rows);
  std::size_t wide_rows = 0;
  std::map<std::size_t, std::size_t> filled;
  for (std::size_t i = 0; i < sampled; ++i) {
    if (rows[i].extent < 2) continue;
    ++wide_rows;
    // The first column is often an index without a name.
    for (std::size_t column = 1; column < rows[i].extent; ++column)
      if (is_filled(rows[i], column)) ++filled[column];
  }
  std::erase_if(filled, [&](const auto& entry) { return 2 * entry.second < wide_rows; });
  for (std::size_t i = 0; i < sampled; ++i) {
    if (std::ranges::all_of(filled,
                            [&](const auto& entry) { return is_filled(rows[i], entry.first); }))
      return i;
  }
  return 0;
}

std::size_t header_of(const Records& records, const std::vector<std::string>& names) {
  const std::size_t full = first_full_row(records);
  if (const std::optional<std::size_t> named = row_naming(records, names)) {
    // A title may happen to be a column's name.
    return records.rows()[*named].extent == 1 && row_naming(records, names, full) == full ? full
                                                                                          : *named;
  }
  if (full == 0) return 0;
  // If that row is data, the header is the one above it, which leaves some column without a name.
  const auto has_number = [&](const Row& row) {
    for (std::size_t column = 0; column < row.extent; ++column)
      if (is_number(records.cell(row, column))) return true;
    return false;
  };
  const Row& row = records.rows()[full];
  const Row& above = records.rows()[full - 1];
  std::size_t named_above = 0;
  for (std::size_t column = 0; column < above.extent; ++column)
    named_above += trimmed(records.cell(above, column)).empty() ? 0 : 1;
  const bool is_data = (has_number(row) || 2 * named_above > above.width) &&
                       above.width == row.width && above.extent > 1;
  return is_data && !has_number(above) ? full - 1 : full;
}

}  // namespace

std::wstring name_key(std::string_view name) {
  std::wstring key;
  for (name = trimmed(name); !name.empty();) {
    const auto [code, size] = first_character(name);
    if (size == 0) {
      key += static_cast<wchar_t>(0xDC00 | (name[0] & 0xFF));  // a surrogate equals no character
    } else if (code > ' ' && code != '_' && code != '-' && code != 0xA0) {
      key += static_cast<wchar_t>(utf8proc_toupper(code));
    } else if (!key.ends_with(L' ')) {
      key += L' ';
    }
    name.remove_prefix(std::max<std::size_t>(size, 1));
  }
  return key;
}

TableLayout lay_out(std::string_view text, const data::TableOptions& options) {
  Body body{text};
  std::optional<char> delimiter = options.delimiter;
  if (text.starts_with("sep=") && text.size() > 5 && text[5] == '\n') {  // Excel's hint
    delimiter = delimiter.value_or(text[4]);
    body.skip_line();
  }
  while (!body.text.empty() && body.line < options.first_line) body.skip_line();
  if (!delimiter) delimiter = delimiter_of(body, options);

  Records records = body.split(*delimiter, options.quoting, SIZE_MAX);
  const bool is_placed = !options.header || options.first_line > 0;
  const std::size_t header = is_placed ? 0 : header_of(records, options.columns);
  return {std::move(records), *delimiter, header};
}

}  // namespace ember::detail
