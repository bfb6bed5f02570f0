#include "framework/data/tables/totals.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "framework/data/tables/messages.hpp"

namespace ember::detail {
namespace {

bool says_total(const TextRow& row) {
  std::string_view first;
  for (std::size_t column = 0; column < row.width() && first.empty(); ++column)
    first = trimmed(row[column]);
  if (first.ends_with(':')) first.remove_suffix(1);
  return std::ranges::any_of(std::array{"total", "totals", "grand total", "sum", "summe", "gesamt"},
                             [&](const char* word) { return name_key(first) == name_key(word); });
}

}  // namespace

bool leaves_out_as_total(const TableFormat& format, const TextRow& last,
                         FunctionRef<void(RowVisitor)> visit_above) {
  const data::TableOptions& options = format.options;
  if (!options.skip_totals.value_or(!format.layout.is_json) || !says_total(last)) return false;
  const auto value = [&](const TextRow& row, std::size_t column) {
    const char mark = format.marks.of_column(column).value_or(format.usual_mark());
    return parse_number(row[column], options.decimal.value_or(mark)).value_or(0);
  };
  std::vector<double> sums(last.width());
  std::size_t rows = 0;
  visit_above([&](const TextRow& row) {
    ++rows;
    for (std::size_t column = 0; column < std::min(sums.size(), row.width()); ++column)
      sums[column] += value(row, column);
  });
  for (std::size_t column = 0; rows >= 2 && column < sums.size(); ++column) {
    // The cells may show less than the spreadsheet added.
    if (std::abs(value(last, column) - sums[column]) < 1e-3 * std::abs(sums[column])) {
      if (!options.skip_totals) {
        warn_of_line("total", format.source, last.line,
                     "this row is left out as a total. The option `skip_totals` settles it.");
      }
      return true;
    }
  }
  return false;
}

}  // namespace ember::detail
