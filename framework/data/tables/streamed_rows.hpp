#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "framework/data/table_stream.hpp"
#include "framework/data/tables/table_format.hpp"
#include "framework/data/tables/text_reader.hpp"

namespace ember::detail {

/// A table's format, as its first rows show it.
struct SampledTable {
  TableFormat format;
  std::string start;  ///< of the text, to beyond the header
};

[[nodiscard]] SampledTable sample_table(const std::string& path, data::TableOptions options);

/// Cuts a row that `StreamedRows` gave into cells.
void split_row(const TableFormat& format, const data::TableStream::Row& text, TextRow& row);

/// A table's rows of data, from first to last. It looks at as few of their cells as it can, since
/// every rank reads every row.
class StreamedRows {
 public:
  using Row = data::TableStream::Row;

  explicit StreamedRows(std::shared_ptr<const SampledTable> table);

  [[nodiscard]] std::optional<Row> next();
  [[nodiscard]] const std::string& source() const { return table_->format.source; }

 private:
  std::optional<Row> next_with_total();
  [[nodiscard]] bool is_plain_data(std::string_view line) const;
  [[nodiscard]] bool is_total(const Row& last) const;
  bool read_on();

  std::shared_ptr<const SampledTable> table_;
  TextReader file_;
  std::string text_;
  std::string_view rest_;  ///< of `text_`, in whole lines
  std::int64_t line_;
  TextRow cells_;
  std::optional<Row> ahead_;  ///< only the last row can be a total
};

}  // namespace ember::detail
