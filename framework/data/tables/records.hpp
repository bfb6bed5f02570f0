#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ember::detail {

/// Without the spaces, tabs, line ends and no-break spaces around it.
[[nodiscard]] std::string_view trimmed(std::string_view text);

/// Delimited text, cut into rows and cells. Rows in which every cell is blank are left out.
class Records {
 public:
  struct Row {
    std::int64_t line = 0;  ///< where it starts
    std::size_t first_cell = 0;
    std::size_t width = 0;
    std::size_t extent = 0;  ///< the width without the blank cells at its end
  };

  /// Reads until `most_rows`, or until a quote goes wrong. `text` starts at line `first_line`.
  Records(std::string_view text, std::int64_t first_line, char delimiter, bool quoting,
          std::size_t most_rows = SIZE_MAX);

  [[nodiscard]] const std::vector<Row>& rows() const { return rows_; }
  /// Empty beyond the row's end.
  [[nodiscard]] std::string_view cell(const Row& row, std::size_t column) const;
  /// The line and the cause of what stopped the reading, or empty.
  [[nodiscard]] const std::string& fault() const { return fault_; }

 private:
  // Each takes what it reads off the front of `text`.
  void read_cell(std::string_view& text);
  bool read_quoted(std::string_view& text);
  void skip_blanks(std::string_view& text) const;

  char delimiter_;
  bool quoting_;
  std::int64_t line_;
  std::string cells_;                   ///< end to end
  std::vector<std::size_t> bounds_{0};  ///< between the cells
  std::vector<Row> rows_;
  std::string fault_;
};

}  // namespace ember::detail
