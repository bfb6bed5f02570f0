#pragma once

// The one parser of delimited text.

#include <cstddef>
#include <cstdint>
#include <forward_list>
#include <string>
#include <string_view>
#include <vector>

namespace ember::detail {

/// Without the spaces, tabs, line ends and no-break spaces around it.
[[nodiscard]] std::string_view trimmed(std::string_view text);

struct Dialect {
  char delimiter = '\n';  ///< '\n' where each line is a single cell
  bool quoting = true;
};

/// It refers to the text that it was read from.
struct TextRow {
  std::int64_t line = 0;  ///< where it starts
  std::string_view text;  ///< without its line end
  std::vector<std::string_view> cells;
  std::size_t extent = 0;                    ///< the width without the blank cells at its end
  std::forward_list<std::string> unescaped;  ///< the cells that do not stand in `text` as they are

  [[nodiscard]] std::size_t width() const { return cells.size(); }
  /// Empty beyond the row's end.
  [[nodiscard]] std::string_view operator[](std::size_t column) const {
    return column < cells.size() ? cells[column] : std::string_view();
  }
};

/// Cuts text into rows, blank ones included, and those into cells.
class RowReader {
 public:
  /// `text` starts at line `line`.
  RowReader(std::string_view text, std::int64_t line, Dialect dialect)
      : rest_(text), line_(line), dialect_(dialect) {}

  /// False at the end of the text, and at a row in which a quote goes wrong.
  [[nodiscard]] bool next(TextRow& row);

  /// The text from the next row on, and its line.
  [[nodiscard]] std::string_view rest() const { return rest_; }
  [[nodiscard]] std::int64_t line() const { return line_; }
  /// The line and the cause of what stopped the reading, or empty.
  [[nodiscard]] const std::string& fault() const { return fault_; }
  /// Whether the text has ended, perhaps within quotes, so that more of it would give more rows.
  [[nodiscard]] bool ran_out() const { return rest_.empty() || is_unclosed_; }

 private:
  // Each takes what it reads off the front of `text`.
  std::string_view read_cell(std::string_view& text, TextRow& row);
  bool read_quoted(std::string_view& text, TextRow& row, std::string_view& cell);
  void skip_blanks(std::string_view& text) const;

  std::string_view rest_;
  std::int64_t line_;
  Dialect dialect_;
  std::string fault_;
  bool is_unclosed_ = false;
};

}  // namespace ember::detail
