#include "framework/data/table.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "framework/core/fail.hpp"
#include "framework/data/tables/number_text.hpp"
#include "framework/data/tables/table_layout.hpp"
#include "framework/data/text_file.hpp"
#include "framework/io/detail/file.hpp"

namespace ember::detail {
namespace {

using Row = Records::Row;

std::string name_of(char delimiter) {
  return delimiter == '\t' ? "a tab" : fmt::format("'{}'", delimiter);
}

bool says_total(std::string_view cell) {
  if (cell.ends_with(':')) cell.remove_suffix(1);
  return std::ranges::any_of(std::array{"total", "totals", "grand total", "sum", "summe", "gesamt"},
                             [&](const char* word) { return name_key(cell) == name_key(word); });
}

/// From 2^53 on, reading it as a double may already have changed it.
bool holds_exactly(DType integers, double number) {
  if (number != std::floor(number) || std::abs(number) >= 0x1p53) return false;
  if (integers == DType::boolean) return number == 0 || number == 1;
  return Scalar(static_cast<std::int64_t>(number)).fits(integers);
}

}  // namespace

struct TableContents {
  std::string source;
  data::TableOptions options;
  TableLayout layout;
  std::vector<std::string> columns = {};
  std::vector<Row> rows = {};
  std::vector<std::optional<char>> marks = {};  ///< the decimal mark that each column proves

  [[nodiscard]] std::string_view cell(const Row& row, std::size_t column) const {
    return layout.records.cell(row, column);
  }

  void take_rows() {
    const std::vector<Row>& all = layout.records.rows();
    if (!layout.records.fault().empty()) fail("{}, {}", source, layout.records.fault());
    if (all.empty()) fail("{} holds no table: it is empty", source);
    const Row& first = all[layout.header];
    if (options.header) check_header(first);

    std::size_t extent = first.extent;
    for (std::size_t i = layout.header + (options.header ? 1 : 0); i < all.size(); ++i) {
      if (options.header && repeats(all[i], first)) continue;  // files that were joined
      check_width(all[i], first);
      rows.push_back(all[i]);
      extent = std::max(extent, all[i].extent);
    }
    for (std::size_t column = 0; column < extent; ++column) {
      columns.push_back(options.header ? std::string(trimmed(cell(first, column)))
                                       : std::to_string(column + 1));
      marks.push_back(proven_mark(column));
    }
    if (ends_with_totals()) rows.pop_back();
  }

  /// Whether the last row says that it is a total, and one of its numbers is its column's sum.
  [[nodiscard]] bool ends_with_totals() const {
    if (rows.size() < 3) return false;
    std::string_view first;
    for (std::size_t column = 0; column < columns.size() && first.empty(); ++column)
      first = trimmed(cell(rows.back(), column));
    const bool says_so = says_total(first);
    for (std::size_t column = 0; says_so && column < columns.size(); ++column) {
      const char mark = options.decimal.value_or(marks[column].value_or(usual_mark()));
      const auto value = [&](const Row& row) {
        return parse_number(cell(row, column), mark).value_or(0);
      };
      double sum = 0;
      for (std::size_t row = 0; row + 1 < rows.size(); ++row) sum += value(rows[row]);
      // The cells may show less than the spreadsheet added.
      if (std::abs(value(rows.back()) - sum) < 1e-3 * std::abs(sum)) return true;
    }
    return false;
  }

  [[nodiscard]] char usual_mark() const { return layout.delimiter == ';' ? ',' : '.'; }

  void check_header(const Row& header) const {
    if (options.first_line > 0) return;
    for (std::size_t column = 0; column < header.extent; ++column) {
      const std::string_view name = cell(header, column);
      if (!is_number(name) || std::ranges::count(options.columns, name) > 0) return;
    }
    fail(
        "{}, line {}: expected a header, but found only numbers. Say that there is no header, or "
        "that it is on this line.",
        source, header.line);
  }

  /// Whether a row repeats the header. Not with a single column, where a cell may well equal the
  /// name.
  [[nodiscard]] bool repeats(const Row& row, const Row& header) const {
    if (row.extent != header.extent || header.extent < 2) return false;
    bool has_word = false;
    for (std::size_t column = 0; column < row.extent; ++column) {
      if (cell(row, column) != cell(header, column)) return false;
      has_word = has_word || !is_number(cell(row, column));
    }
    return has_word;
  }

  void check_width(const Row& row, const Row& first) const {
    if (row.width >= first.extent && row.extent <= first.width) return;
    const bool is_long = row.extent > first.width;
    fail(
        "{}, line {}: expected {} cells, as on line {}, but found {}. A cell that holds {} needs "
        "quotes around it.",
        source, row.line, is_long ? first.width : first.extent, first.line,
        is_long ? row.extent : row.width, is_long ? name_of(layout.delimiter) : "a line break");
  }

  [[nodiscard]] std::vector<std::size_t> matches(const std::string& name) const {
    const std::wstring key = name_key(name);
    std::vector<std::size_t> exact;
    std::vector<std::size_t> alike;
    for (std::size_t column = 0; column < columns.size(); ++column) {
      if (columns[column] == name) exact.push_back(column);
      if (name_key(columns[column]) == key) alike.push_back(column);
    }
    return exact.empty() ? alike : exact;
  }

  [[nodiscard]] std::size_t find(const std::string& name) const {
    const std::vector<std::size_t> found = matches(name);
    if (found.size() == 1) return found[0];
    const std::int64_t line = layout.records.rows()[layout.header].line;
    if (!found.empty()) {
      fail("{}, line {}: columns {} and {} are both named {}", source, line, found[0] + 1,
           found[1] + 1, in_quotes(name));
    }
    std::string known;
    for (const std::string& column : columns)
      known += (known.empty() ? "" : ", ") + in_quotes(column);
    fail("{}, line {}: there is no column {}, only {}", source, line, in_quotes(name), known);
  }

  /// The decimal mark of the first cell that parses with only one of '.' and ',', as 1,5 does.
  [[nodiscard]] std::optional<char> proven_mark(std::size_t column) const {
    for (const Row& row : rows) {
      const std::string_view text = cell(row, column);
      if (text.find_first_of(".,") == std::string_view::npos) continue;
      const bool point = parse_number(text, '.').has_value();
      const bool comma = parse_number(text, ',').has_value();
      if (point != comma) return point ? '.' : ',';
      if (!point) break;
    }
    return {};
  }

  /// The decimal mark of a cell like 1,234, in a column that proves none: as in the other columns,
  /// or else as is usual with this delimiter.
  [[nodiscard]] char likely_mark(const Row& row, std::size_t column) const {
    const std::string_view text = cell(row, column);
    const char usual = usual_mark();
    const bool points = std::ranges::count(marks, '.') > 0;
    const bool commas = std::ranges::count(marks, ',') > 0;
    const char expected = points == commas ? usual : points ? '.' : ',';
    // 1,234 counts as a thousand only if both the other columns and the delimiter point to '.' as
    // the decimal mark. Likewise for 1.234 and ','.
    if (text.find(expected) != std::string_view::npos || (points != commas && expected == usual) ||
        !is_number(text)) {
      return expected;
    }
    fail(
        "{}, line {}: {} in column {} may have decimals or thousands. Name the decimal mark, or "
        "save the numbers without thousands separators.",
        source, row.line, in_quotes(text), in_quotes(columns[column]));
  }

  [[nodiscard]] double number(const Row& row, std::size_t column) const {
    const std::string_view text = cell(row, column);
    const std::optional<char> known = options.decimal ? options.decimal : marks[column];
    const bool has_mark = text.find_first_of(".,") != std::string_view::npos;
    const char mark = known ? *known : has_mark ? likely_mark(row, column) : '.';
    if (const std::optional<double> parsed = parse_number(text, mark))
      return std::isnan(*parsed) ? options.missing.value_or(*parsed) : *parsed;
    if (options.missing && is_missing(text)) return *options.missing;
    fail("{}, line {}: expected a number{} in column {}, but found {}", source, row.line,
         is_number(text) ? fmt::format(" with the decimal mark '{}'", mark) : "",
         in_quotes(columns[column]), text.empty() ? "an empty cell" : in_quotes(text));
  }
};

}  // namespace ember::detail

namespace ember::data {

Table::Table(std::string_view text, std::string source, const TableOptions& options) {
  if (options.decimal && options.decimal != '.' && options.decimal != ',')
    fail("Table: expected '.' or ',' as the decimal mark, but got '{}'", *options.decimal);
  detail::TableContents contents{std::move(source), options, detail::lay_out(text, options)};
  contents.take_rows();
  contents_ = std::make_shared<const detail::TableContents>(std::move(contents));
}

std::int64_t Table::size() const { return std::ssize(contents_->rows); }

const std::vector<std::string>& Table::columns() const& { return contents_->columns; }

bool Table::has(const std::string& column) const { return !contents_->matches(column).empty(); }

std::int64_t Table::line(std::int64_t row) const {
  if (row < 0 || row >= size()) fail("Table::line: row {} is outside a table of {}", row, size());
  return contents_->rows[row].line;
}

std::vector<std::string> Table::strings(const std::string& column) const {
  const std::size_t index = contents_->find(column);
  std::vector<std::string> cells;
  cells.reserve(contents_->rows.size());
  for (const auto& row : contents_->rows) cells.emplace_back(contents_->cell(row, index));
  return cells;
}

std::vector<double> Table::numbers(const std::string& column) const {
  const std::size_t index = contents_->find(column);
  std::vector<double> cells;
  cells.reserve(contents_->rows.size());
  for (const auto& row : contents_->rows) cells.push_back(contents_->number(row, index));
  return cells;
}

Variable Table::matrix(const std::vector<std::string>& columns,
                       const TensorOptions& options) const {
  const DType dtype = options.dtype.value_or(DType::float32);
  std::vector<double> all(contents_->rows.size() * columns.size());
  for (std::size_t column = 0; column < columns.size(); ++column) {
    const std::vector<double> cells = numbers(columns[column]);
    for (std::size_t row = 0; row < cells.size(); ++row) {
      const double number = cells[row];
      if (!is_floating(dtype) && !detail::holds_exactly(dtype, number)) {
        fail("{}, line {}: {} in column {} cannot be read as {} exactly", contents_->source,
             contents_->rows[row].line, number, detail::in_quotes(columns[column]), dtype);
      }
      all[row * columns.size() + column] = number;
    }
  }
  return from_values(all, {size(), std::ssize(columns)},
                     {dtype, options.device, options.requires_grad});
}

Table read_table(const std::string& path, const TableOptions& options) {
  return {read_text(path, {.encoding = options.encoding}), path, options};
}

}  // namespace ember::data
