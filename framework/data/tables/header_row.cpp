#include "framework/data/tables/header_row.hpp"

#include <algorithm>
#include <unordered_set>

#include "framework/data/tables/column_names.hpp"
#include "framework/data/tables/number_text.hpp"

namespace ember::detail {
namespace {

bool is_filled(std::string_view cell) { return !trimmed(cell).empty(); }

bool is_value(std::string_view cell) { return is_number(cell) || parse_boolean(cell).has_value(); }

bool has_number(const TextRow& row) { return std::ranges::any_of(row.cells, is_number); }

/// Whether some word of a row stands above a value, as a name does.
bool heads_values(const RowSample& sample, std::size_t index) {
  const TextRow row = sample.cells(index);
  const TextRow below = sample.cells(index + 1);
  for (std::size_t column = 0; column < row.extent; ++column)
    if (!is_value(row[column]) && !is_missing(row[column]) && is_value(below[column])) return true;
  return false;
}

bool has_all(const TextRow& row, std::unordered_set<std::wstring> keys) {
  keys.erase(name_key(uncommented(row[0])));
  for (const std::string_view cell : row.cells) keys.erase(name_key(cell));
  return keys.empty();
}

/// The first row that fills the columns which most rows fill. A title does not.
std::size_t first_full_row(const RowSample& sample) {
  std::size_t wide_rows = 0;
  std::vector<std::size_t> filled;
  for (std::size_t i = 0; i < sample.rows().size(); ++i) {
    if (sample.rows()[i].extent < 2) continue;
    ++wide_rows;
    const TextRow row = sample.cells(i);
    filled.resize(std::max(filled.size(), row.extent));
    // The first column is often an index without a name.
    for (std::size_t column = 1; column < row.extent; ++column)
      filled[column] += is_filled(row[column]) ? 1 : 0;
  }
  std::vector<std::size_t> usual;
  for (std::size_t column = 1; column < filled.size(); ++column)
    if (2 * filled[column] >= wide_rows) usual.push_back(column);
  for (std::size_t i = 0; i < sample.rows().size(); ++i) {
    const TextRow row = sample.cells(i);
    if (std::ranges::all_of(usual, [&](std::size_t column) { return is_filled(row[column]); }))
      return i;
  }
  return 0;
}

/// Whether a row is data under a header that is one cell short, and not a header under a title. R
/// quotes its names and numbers its rows. A name may be a year, but is hardly a fraction.
bool has_row_names(const TextRow& above, const TextRow& row) {
  if (is_number(row[0])) return true;
  const auto is_fraction = [](std::string_view cell) {
    return is_number(cell) && cell.find_first_of(".,") != std::string_view::npos;
  };
  const bool is_quoted =
      static_cast<std::size_t>(std::ranges::count(above.text, '"')) >= 2 * above.width();
  const bool has_fraction = std::ranges::any_of(row.cells, is_fraction);
  return above.extent > 1 ? is_quoted || has_fraction : is_quoted && has_fraction;
}

/// Whether a row goes on with a table that starts above it, at the row `full`.
bool continues_table(const RowSample& sample, std::size_t index, std::size_t full) {
  const RowSample::Outline& row = sample.rows()[index];
  if (index <= full || row.is_below_gap || sample.rows()[index - 1].width != row.width)
    return false;
  // A single row of words above it may well be a title.
  return resembles_data(sample, index) || (index > full + 1 && !heads_values(sample, index));
}

}  // namespace

std::optional<std::size_t> header_by_names(const RowSample& sample,
                                           const std::vector<std::string>& names) {
  std::unordered_set<std::wstring> keys;
  for (const std::string& name : names) keys.insert(name_key(name));
  for (std::size_t i = 0; !keys.empty() && i < sample.rows().size(); ++i) {
    if (sample.rows()[i].width + 1 < keys.size() || !has_all(sample.cells(i), keys)) continue;
    if (keys.size() > 1) return i;
    // One name may also be a title, or a cell of the data.
    const std::size_t full = first_full_row(sample);
    if (sample.rows()[i].extent == 1 && has_all(sample.cells(full), keys)) return full;
    if (!continues_table(sample, i, full)) return i;
    break;
  }
  return {};
}

std::size_t header_by_shape(const RowSample& sample) {
  const std::size_t full = first_full_row(sample);
  if (full == 0) return 0;
  // If that row is data, the header is the one above it, which leaves some column without a name.
  const TextRow row = sample.cells(full);
  const TextRow above = sample.cells(full - 1);
  const bool may_be_data = !sample.rows()[full].is_below_gap && !heads_values(sample, full);
  if (above.width() + 1 == row.width()) {  // R's write.table has no cell above its row names
    return may_be_data && !has_number(above) && has_row_names(above, row) ? full - 1 : full;
  }
  if (above.width() != row.width() || above.extent < 2) return full;
  // No title stands in the last column, but pandas' names do, after those of an unnamed index.
  if (may_be_data && !is_filled(above[0]) && above.extent == above.width()) return full - 1;
  const auto named = static_cast<std::size_t>(std::ranges::count_if(above.cells, is_filled));
  return (has_number(row) || 2 * named > above.width()) && !has_number(above) ? full - 1 : full;
}

bool resembles_data(const RowSample& sample, std::size_t row) {
  const TextRow cells = sample.cells(row);
  return std::ranges::any_of(cells.cells, is_value) && !heads_values(sample, row);
}

}  // namespace ember::detail
