#include "framework/data/tables/table_format.hpp"

#include <algorithm>
#include <utility>

#include "framework/data/tables/json_lines.hpp"
#include "framework/data/tables/messages.hpp"
#include "framework/data/tables/sample.hpp"
#include "framework/io/detail/text.hpp"

namespace ember::detail {

TableFormat::TableFormat(std::string_view text, TextAtHand at_hand, std::string name,
                         data::TableOptions given, FunctionRef<void(const TextRow&)> keep)
    : source(std::move(name)), options(std::move(given)) {
  if (options.decimal && options.decimal != '.' && options.decimal != ',')
    fail("Table: expected '.' or ',' as the decimal mark, but got '{}'", *options.decimal);
  layout = lay_out(text, at_hand, source, options);
  if (layout.is_json && options.decimal == ',')
    fail("{} is JSON Lines, in which the decimal mark cannot be ','", source);

  const bool is_all = at_hand == TextAtHand::all;
  const TableLayout::Heading& heading = layout.heading;
  // Later rows may fill the columns that a sample leaves blank.
  std::size_t extent = is_all || options.header ? heading.extent : heading.cells.size();
  RowReader reader(text.substr(layout.data_offset), layout.data_line, layout.dialect);
  TextRow row;
  for (std::size_t kept = 0; (is_all || kept < sample_rows) && reader.next(row);) {
    if (leaves_out(row)) continue;
    if (layout.is_json) {
      JsonFields fields = json_fields(row, source);
      for (const auto& field : fields)
        if (columns.exactly(field.first) == nullptr) columns.push_back(field.first);
      place_fields(std::move(fields), columns, source, row);
    } else {
      complete(row);
      marks.observe(row, layout.dialect.delimiter);
      extent = std::max(extent, row.extent);
    }
    keep(row);
    ++kept;
  }
  if (is_all && !reader.fault().empty()) fail("{}, {}", source, reader.fault());
  for (std::size_t column = 0; column < extent; ++column) {
    columns.push_back(options.header ? std::string(trimmed(heading.cells[column]))
                                     : std::to_string(column + 1));
  }
}

bool TableFormat::leaves_out(const TextRow& row) const {
  if (row.extent == 0) return leaves_out_blank(row);
  if (!options.header || !repeats_header(row)) return false;
  warn_of_line("repeated header", source, row.line,
               "this repeats the header, as in files that were joined, and is left out");
  return true;
}

bool TableFormat::leaves_out_blank(const TextRow& row) const {
  if (layout.is_json || row.width() < layout.heading.extent) return true;
  if (options.skip_blank_rows) return *options.skip_blank_rows;
  // In a single column, pandas writes a missing value as "" to tell it from a blank line.
  if (layout.heading.cells.size() == 1 && row.width() == 1 && !trimmed(row.text).empty())
    return false;
  if (takes_blanks) {
    warn_of_line("blank row", source, row.line,
                 "this blank row is left out, but it may be one in which all values are missing. "
                 "The option `skip_blank_rows` settles it.");
  }
  return true;
}

/// Not with a single column, where a cell may well equal the name.
bool TableFormat::repeats_header(const TextRow& row) const {
  if (row.extent != layout.heading.extent || row.extent < 2) return false;
  const auto end = row.cells.begin() + static_cast<std::ptrdiff_t>(row.extent);
  return std::equal(row.cells.begin(), end, layout.heading.cells.begin()) &&
         !std::all_of(row.cells.begin(), end, is_number);
}

void TableFormat::complete(TextRow& row) const {
  if (layout.is_json) {
    place_fields(json_fields(row, source), columns, source, row);
  } else {
    check_width(row);
    check_quotes(row);
  }
}

void TableFormat::check_width(const TextRow& row) const {
  const TableLayout::Heading& heading = layout.heading;
  const std::size_t width = heading.cells.size();
  if (row.width() >= heading.extent && row.extent <= width) return;
  const bool is_long = row.extent > width;
  const bool may_have_row_names = row.line == layout.data_line && row.extent == width + 1;
  fail(
      "{}, line {}: expected {} cells, as on line {}, but found {}. A cell that holds {} needs "
      "quotes around it{}.",
      source, row.line, is_long ? width : heading.extent, heading.line,
      is_long ? row.extent : row.width(),
      is_long ? name_of_delimiter(layout.dialect.delimiter) : "a line break",
      may_have_row_names ? ", and row names need a cell above them (col.names = NA in R)" : "");
}

/// CSV always has quoting. Elsewhere, two stray quotes may join what are rows by themselves.
void TableFormat::check_quotes(const TextRow& row) const {
  const char delimiter = layout.dialect.delimiter;
  if (delimiter == ',' || delimiter == ';' || row.text.find('\n') == std::string_view::npos) return;
  RowReader lines(row.text, row.line, {delimiter, false});
  for (TextRow line; lines.next(line);)
    if (line.extent > 0 && line.width() != layout.heading.cells.size()) return;
  warn_of_line(
      "quoting", source, row.line,
      fmt::format("quotes join the lines from here to {} into one row, though each is as "
                  "wide as the table. If they are rows, set the option `quoting` to false.",
                  lines.line() - 1));
}

std::size_t TableFormat::find(const std::string& name) const {
  const std::vector<std::size_t> found = columns.matches(name);
  if (found.size() == 1) return found[0];
  const std::int64_t line = layout.heading.line;
  if (!found.empty()) {
    fail("{}, line {}: columns {} and {} are both named {}", source, line, found[0] + 1,
         found[1] + 1, in_quotes(name));
  }
  constexpr std::size_t most_shown = 100;
  const std::vector<std::string>& all = columns.all();
  std::string known;
  for (std::size_t i = 0; i < std::min(all.size(), most_shown); ++i)
    known += (i > 0 ? ", " : "") + in_quotes(all[i]);
  if (all.size() > most_shown) known += fmt::format(" and {} more", all.size() - most_shown);
  fail("{}, line {}: there is no column {}, only {}", source, line, in_quotes(name), known);
}

}  // namespace ember::detail
