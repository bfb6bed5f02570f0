#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "framework/data/tables/row_reader.hpp"

namespace ember::detail {

/// How many rows decide a table's layout.
constexpr std::size_t sample_rows = 1000;

/// The first rows of a text that are not blank. It keeps their shapes, and reads cells on demand.
class RowSample {
 public:
  struct Outline {
    std::string_view text;
    std::int64_t line = 0;
    std::size_t width = 0;
    std::size_t extent = 0;
    bool is_below_gap = false;  ///< a blank row is above it
  };

  RowSample(std::string_view text, std::int64_t line, Dialect dialect)
      : dialect_(dialect), reader_(text, line, dialect) {
    TextRow row;
    for (bool gap = false; rows_.size() < sample_rows && reader_.next(row); gap = row.extent == 0)
      if (row.extent > 0) rows_.push_back({row.text, row.line, row.width(), row.extent, gap});
  }

  [[nodiscard]] Dialect dialect() const { return dialect_; }
  /// Where the sample ends.
  [[nodiscard]] const RowReader& reader() const { return reader_; }
  [[nodiscard]] const std::vector<Outline>& rows() const { return rows_; }
  /// Without cells beyond the last row.
  [[nodiscard]] TextRow cells(std::size_t index) const {
    TextRow row;
    if (index < rows_.size())
      (void)RowReader(rows_[index].text, rows_[index].line, dialect_).next(row);
    return row;
  }

 private:
  Dialect dialect_;
  RowReader reader_;
  std::vector<Outline> rows_;
};

}  // namespace ember::detail
