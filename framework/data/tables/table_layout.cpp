#include "framework/data/tables/table_layout.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <optional>

#include "framework/data/tables/header_row.hpp"
#include "framework/data/tables/json_lines.hpp"
#include "framework/data/tables/messages.hpp"
#include "framework/data/tables/number_text.hpp"

namespace ember::detail {
namespace {

/// The comma is last, since decimal commas can split every row as evenly as its semicolons do.
constexpr std::array usual_delimiters{'\t', ';', '|', ','};

/// The text from the first line that can belong to the table.
struct Body {
  std::string_view text;
  std::optional<char> delimiter;
  bool quoting;
  std::int64_t line = 1;

  Body(std::string_view all, const data::TableOptions& options)
      : text(all), delimiter(options.delimiter), quoting(options.quoting) {
    if (text.starts_with("sep=") && text.size() > 5 && text[5] == '\n') {  // Excel's hint
      delimiter = delimiter.value_or(text[4]);
      skip_line();
    }
    while (!text.empty() && line < options.first_line) skip_line();
  }

  void skip_line() {
    text.remove_prefix(std::min(text.find('\n'), text.size() - 1) + 1);
    ++line;
  }

  /// Whether the quotes go wrong is seen from the sample alone, or from all of the text.
  [[nodiscard]] RowSample sample(char candidate, TextAtHand checked = TextAtHand::sample) const {
    RowSample quoted(text, line, {candidate, quoting});
    // Many programs write tabs or plain lines with no quoting at all. But a file that also lacks
    // its last line end may have been cut short within a cell.
    if ((candidate != '\t' && candidate != '\n') || !text.ends_with('\n')) return quoted;
    RowReader rest = quoted.reader();
    if (checked == TextAtHand::all && rest.rest().find('"') != std::string_view::npos)
      for (TextRow row; rest.next(row);) continue;
    if (rest.fault().empty()) return quoted;
    return {text, line, {candidate, false}};
  }
};

/// How well one delimiter explains the text.
struct Fit {
  bool has_names = false;
  std::size_t agreeing = 0;        ///< rows of the commonest width above 1; 0 if this is no table
  bool keeps_quotes_whole = true;  ///< as ';' does not in: a,"b;c"

  auto operator<=>(const Fit&) const = default;
};

bool cuts_quotes(const RowSample& sample) {
  const auto has_odd_quotes = [](std::string_view text) {
    return std::ranges::count(text, '"') % 2 == 1;
  };
  for (std::size_t i = 0; sample.dialect().quoting && i < sample.rows().size(); ++i) {
    const std::string_view text = sample.rows()[i].text;
    if (text.find('"') == std::string_view::npos || has_odd_quotes(text)) continue;
    const TextRow row = sample.cells(i);
    if (row.unescaped.empty() && std::ranges::any_of(row.cells, has_odd_quotes)) return true;
  }
  return false;
}

Fit fit_of(const RowSample& sample, const std::vector<std::string>& names) {
  const auto& rows = sample.rows();
  std::map<std::size_t, std::size_t> rows_of_width;
  std::size_t agreeing = 0;
  for (const auto& row : rows)
    if (row.width > 1) agreeing = std::max(agreeing, ++rows_of_width[row.width]);
  if (agreeing == 0) return {};
  // Below a title, the table fills most rows. A column of sentences has a comma now and then.
  const auto first = std::ranges::find_if(rows, [](const auto& row) { return row.width > 1; });
  const auto below = static_cast<std::size_t>(rows.end() - first);
  if (first != rows.begin() && (agreeing < 2 || 2 * agreeing <= below)) agreeing = 0;

  const std::optional<std::size_t> header = header_by_names(sample, names);
  return {header && rows[*header].width > 1 && (agreeing > 0 || names.size() > 1), agreeing,
          !cuts_quotes(sample)};
}

char delimiter_of(const Body& body, const std::string& source,
                  const std::vector<std::string>& names) {
  char best = '\n';
  Fit best_fit;
  std::optional<char> rival;
  for (const char delimiter : usual_delimiters) {
    const Fit fit = fit_of(body.sample(delimiter), names);
    if (fit > best_fit) {
      best = delimiter;
      best_fit = fit;
      rival.reset();
    } else if (fit == best_fit && fit.agreeing > 0) {
      rival = delimiter;
    }
  }
  if (!best_fit.has_names && names.size() == 1 && header_by_names(body.sample('\n'), names))
    return '\n';
  if (rival) {
    warn_of_line("delimiter", source, body.line,
                 fmt::format("the rows are split at {}, but {} splits them as evenly. The option "
                             "`delimiter` settles it.",
                             name_of_delimiter(best), name_of_delimiter(*rival)));
  }
  return best;
}

std::size_t header_of(const RowSample& sample, const std::string& source,
                      const std::vector<std::string>& names) {
  const std::optional<std::size_t> named = header_by_names(sample, names);
  const std::size_t index = named ? *named : header_by_shape(sample);
  const TextRow row = sample.cells(index);
  const auto is_unasked_number = [&](std::string_view cell) {
    return is_number(cell) && std::ranges::count(names, cell) == 0;
  };
  if (std::all_of(row.cells.begin(), row.cells.begin() + row.extent, is_unasked_number)) {
    fail(
        "{}, line {}: expected a header, but found only numbers. Say that there is no header, or "
        "that it is on this line.",
        source, row.line);
  }
  if (index > 0) {
    warn_of_line("title", source, row.line,
                 fmt::format("this is taken as the header, and what stands above it, from line {} "
                             "on, is left out. The option `first_line` settles it.",
                             sample.rows()[0].line));
  }
  if (!named && resembles_data(sample, index)) {
    warn_of_line("header", source, row.line,
                 "this is taken as the header, but it resembles the data. The option `header` or "
                 "`first_line` settles it.");
  }
  return index;
}

}  // namespace

TableLayout lay_out(std::string_view text, TextAtHand at_hand, const std::string& source,
                    const data::TableOptions& options) {
  const Body body(text, options);
  const std::size_t start = text.size() - body.text.size();
  if (!body.delimiter && starts_as_json_lines(body.text, source))
    return {{'\n', false}, true, {body.line}, start, body.line};

  const RowSample sample = body.sample(
      body.delimiter ? *body.delimiter : delimiter_of(body, source, options.columns), at_hand);
  if (!sample.reader().fault().empty()) fail("{}, {}", source, sample.reader().fault());
  if (sample.rows().empty()) fail("{} holds no table: it is empty", source);
  const bool is_placed = !options.header || options.first_line > 0;
  const std::size_t index = is_placed ? 0 : header_of(sample, source, options.columns);
  const TextRow row = sample.cells(index);
  TableLayout layout{sample.dialect(),
                     false,
                     {row.line, {row.cells.begin(), row.cells.end()}, row.extent},
                     start,
                     body.line};
  if (!options.header) return layout;

  const auto end = static_cast<std::size_t>(row.text.data() - text.data()) + row.text.size();
  layout.data_offset = std::min(end + 1, text.size());
  layout.data_line = row.line + std::ranges::count(row.text, '\n') + 1;
  // Between spaces, NumPy's "# x y" is a cell too long.
  if (layout.dialect.delimiter == ' ' && row[0] == "#" && row.extent > 1 &&
      sample.cells(index + 1).extent + 1 == row.extent) {
    std::vector<std::string>& cells = layout.heading.cells;
    cells.erase(cells.begin());
    cells[0].insert(0, "# ");
    --layout.heading.extent;
  }
  return layout;
}

bool holds_sample(std::string_view start, const data::TableOptions& options) {
  const Body body(start, options);
  const auto is_complete = [&](char delimiter) {
    const RowSample sample(body.text, body.line, {delimiter, body.quoting});
    return !sample.reader().ran_out() || sample.reader().rest().size() > longest_quote;
  };
  if (body.delimiter) return is_complete(*body.delimiter);
  return std::ranges::all_of(usual_delimiters, is_complete) && is_complete('\n');
}

}  // namespace ember::detail
