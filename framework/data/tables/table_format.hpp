#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "framework/core/function_ref.hpp"
#include "framework/data/tables/column_names.hpp"
#include "framework/data/tables/decimal_marks.hpp"
#include "framework/data/tables/table_layout.hpp"

namespace ember::detail {

/// All that is known about a table but its rows, and the rules for those. `Table` learns it from
/// all of the text, and `TableStream` from a sample.
struct TableFormat {
  /// Calls `keep` with each row of data that it learns from.
  TableFormat(std::string_view text, TextAtHand at_hand, std::string name, data::TableOptions given,
              FunctionRef<void(const TextRow&)> keep);

  /// Whether a row is no data: it is blank, or repeats the header.
  [[nodiscard]] bool leaves_out(const TextRow& row) const;
  /// Gives a row of data its cells, if it is JSON, or else checks that it has the right number.
  void complete(TextRow& row) const;

  /// The one column that matches.
  [[nodiscard]] std::size_t find(const std::string& name) const;
  [[nodiscard]] char usual_mark() const { return layout.dialect.delimiter == ';' ? ',' : '.'; }

  std::string source;
  data::TableOptions options;
  bool takes_blanks = options.missing.has_value();  ///< so a blank row might be one of data
  TableLayout layout;
  ColumnNames columns;
  DecimalMarks marks;

 private:
  [[nodiscard]] bool leaves_out_blank(const TextRow& row) const;
  [[nodiscard]] bool repeats_header(const TextRow& row) const;
  void check_width(const TextRow& row) const;
  void check_quotes(const TextRow& row) const;
};

}  // namespace ember::detail
