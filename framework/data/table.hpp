#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "framework/ops/creation.hpp"

namespace ember::detail {
struct TableContents;
}

namespace ember::data {

/// The options of `read_table`. Whatever is not given is worked out from the text.
struct TableOptions {
  /// Names that the header is expected to have, which tell it from any title above it.
  std::vector<std::string> columns = {};
  std::optional<char> delimiter = {};  ///< found among comma, tab, semicolon and '|'
  bool header = true;                  ///< without one, the columns are named "1", "2", ...
  std::int64_t first_line = 0;         ///< of the header, or else of the data, counted from 1
  bool quoting = true;                 ///< false makes '"' a character like any other
  std::optional<char> decimal = {};    ///< '.' or ','
  /// The number for a cell that is blank or says "NA" or the like. Without it, that is an error.
  std::optional<double> missing = {};
  std::string encoding = {};  ///< as for `read_text`
  /// Whether to leave out rows in which every cell is blank. By default they are, with a warning if
  /// `missing` is given.
  std::optional<bool> skip_blank_rows = {};
  /// Whether to leave out a last row that says "Total" and holds a column's sum. By default it is,
  /// with a warning.
  std::optional<bool> skip_totals = {};
};

/// Rows of cells under named columns. Names match in any case, and with spaces, hyphens or
/// underscores between their words, and NumPy's "# x" also answers to "x". Errors name the file and
/// the line. A reading that may be wrong, and a row with content that is left out, get a warning.
class Table {
 public:
  /// Parses text as `read_text` gives it. Errors call it `source`.
  Table(std::string_view text, std::string source, const TableOptions& options = {});

  /// The rows below the header, without blank ones and without a last row of totals.
  [[nodiscard]] std::int64_t size() const;
  /// The names in the header.
  [[nodiscard]] const std::vector<std::string>& columns() const&;
  [[nodiscard]] std::vector<std::string> columns() && { return columns(); }
  /// Whether one of them matches.
  [[nodiscard]] bool has(const std::string& column) const;
  /// The line on which a row starts, for messages of your own.
  [[nodiscard]] std::int64_t line(std::int64_t row) const;

  /// A column's cells. Spaces around them are kept only within quotes.
  [[nodiscard]] std::vector<std::string> strings(const std::string& column) const;
  /// A column's numbers, with decimal points or commas; True and False are 1 and 0. If the table
  /// does not show whether 1,234 is about one or about a thousand, that is an error.
  [[nodiscard]] std::vector<double> numbers(const std::string& column) const;
  /// Columns of numbers as a Variable [rows, columns].
  [[nodiscard]] Variable matrix(const std::vector<std::string>& columns,
                                const TensorOptions& options = {}) const;

 private:
  std::shared_ptr<const detail::TableContents> contents_;
};

/// Reads CSV, TSV and JSON Lines as people and programs save them, gzipped or not.
[[nodiscard]] Table read_table(const std::string& path, const TableOptions& options = {});

}  // namespace ember::data
