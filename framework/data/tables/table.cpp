#include "framework/data/table.hpp"

#include <algorithm>
#include <utility>

#include "framework/autograd/grad_mode.hpp"
#include "framework/data/tables/messages.hpp"
#include "framework/data/tables/number_column.hpp"
#include "framework/data/tables/records.hpp"
#include "framework/data/tables/totals.hpp"
#include "framework/data/text_file.hpp"
#include "framework/io/detail/file.hpp"

namespace ember::detail {

struct TableContents {
  Records rows;
  TableFormat format;

  TableContents(std::string_view text, const std::string& source, const data::TableOptions& options)
      : rows(text.size()),
        format(text, TextAtHand::all, source, options,
               [this](const TextRow& row) { rows.push_back(row); }) {
    const auto visit_above = [this](RowVisitor visit) {
      for (std::size_t row = 0; row + 1 < rows.size(); ++row) visit(rows.row(row));
    };
    if (rows.size() > 0 && leaves_out_as_total(format, rows.row(rows.size() - 1), visit_above))
      rows.pop_back();
  }

  [[nodiscard]] NumberColumn number_column(const std::string& name, DType dtype) const {
    return {format, format.find(name), format.options.missing, dtype};
  }

  /// The numbers of some rows, in row-major order.
  [[nodiscard]] std::vector<double> numbers(std::span<NumberColumn> columns, std::size_t first,
                                            std::size_t count) const {
    std::vector<double> all(count * columns.size());
    double* number = all.data();
    Records::Cursor cursor(rows);
    for (std::size_t row = first; row < first + count; ++row) {
      for (NumberColumn& column : columns)
        *number++ = column.read(cursor.cell(row, column.index()), rows.line(row));
    }
    return all;
  }
};

}  // namespace ember::detail

namespace ember::data {

// NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is released
Table::Table(std::string_view text, std::string source, const TableOptions& options)
    : contents_(detail::within_memory(source, [&] {
        return std::make_shared<const detail::TableContents>(text, source, options);
      })) {}

std::int64_t Table::size() const { return std::ssize(contents_->rows); }

const std::vector<std::string>& Table::columns() const& { return contents_->format.columns.all(); }

bool Table::has(const std::string& column) const {
  return !contents_->format.columns.matches(column).empty();
}

std::int64_t Table::line(std::int64_t row) const {
  if (row < 0 || row >= size()) fail("Table::line: row {} is outside a table of {}", row, size());
  return contents_->rows.line(row);
}

std::vector<std::string> Table::strings(const std::string& column) const {
  return detail::within_memory(contents_->format.source, [&] {
    const std::size_t index = contents_->format.find(column);
    detail::Records::Cursor cursor(contents_->rows);
    std::vector<std::string> cells;
    cells.reserve(size());
    for (std::int64_t row = 0; row < size(); ++row) cells.emplace_back(cursor.cell(row, index));
    return cells;
  });
}

std::vector<double> Table::numbers(const std::string& column) const {
  return detail::within_memory(contents_->format.source, [&] {
    detail::NumberColumn reader = contents_->number_column(column, DType::float64);
    return contents_->numbers({&reader, 1}, 0, size());
  });
}

Variable Table::matrix(const std::vector<std::string>& columns,
                       const TensorOptions& options) const {
  const std::string& source = contents_->format.source;
  return detail::within_memory(source, [&] {
    const DType dtype = options.dtype.value_or(DType::float32);
    std::vector<detail::NumberColumn> readers;
    readers.reserve(columns.size());
    for (const std::string& name : columns)
      readers.push_back(contents_->number_column(name, dtype));

    const std::int64_t width = std::ssize(columns);
    const Variable all = detail::concerning(source, [&] {
      return empty({size(), width}, {dtype, options.device, options.requires_grad});
    });
    // In blocks, so that the whole is never held as float64.
    const NoGrad no_grad;
    const std::int64_t block = (1 << 16) / (width + 1) + 1;
    for (std::int64_t first = 0; first < size(); first += block) {
      const std::int64_t count = std::min(block, size() - first);
      all.narrow(0, first, count) = from_values(contents_->numbers(readers, first, count),
                                                {count, width}, {dtype, options.device});
    }
    return all;
  });
}

Table read_table(const std::string& path, const TableOptions& options) {
  return {read_text(path, {.encoding = options.encoding}), path, options};
}

}  // namespace ember::data
