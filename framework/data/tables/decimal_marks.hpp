#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "framework/data/tables/number_text.hpp"
#include "framework/data/tables/row_reader.hpp"

namespace ember::detail {

/// What a table's cells show of its decimal marks.
class DecimalMarks {
 public:
  /// A column's mark is proven by its first cell that parses with only one of '.' and ',', as 1,5
  /// does. A column of text proves none.
  void observe(const TextRow& row, char delimiter) {
    const auto has = [&](char c) { return row.text.find(c) != std::string_view::npos; };
    if (!has('.') && !has(delimiter == ',' ? '"' : ',')) return;  // as in a table of integers
    if (columns_.size() < row.extent) columns_.resize(row.extent, Shown::nothing);
    for (std::size_t column = 0; column < row.extent; ++column) {
      const std::string_view text = row.cells[column];
      if (columns_[column] != Shown::nothing || !has_mark(text)) continue;
      const bool point = parse_number(text, '.').has_value();
      const bool comma = parse_number(text, ',').has_value();
      if (point && comma) continue;
      columns_[column] = point ? Shown::point : comma ? Shown::comma : Shown::text;
      points_ = points_ || point;
      commas_ = commas_ || comma;
    }
  }

  [[nodiscard]] std::optional<char> of_column(std::size_t column) const {
    const Shown shown = column < columns_.size() ? columns_[column] : Shown::nothing;
    return mark_of(shown == Shown::point, shown == Shown::comma);
  }
  /// The mark of all the columns that prove one, if they agree.
  [[nodiscard]] std::optional<char> of_table() const { return mark_of(points_, commas_); }

 private:
  enum class Shown : char { nothing, point, comma, text };

  static bool has_mark(std::string_view text) {
    bool found = false;
    for (std::size_t i = 0; i < text.size() && !found; ++i)
      found = text[i] == '.' || text[i] == ',';
    return found;
  }
  static std::optional<char> mark_of(bool point, bool comma) {
    if (point == comma) return {};
    return point ? '.' : ',';
  }

  std::vector<Shown> columns_;
  bool points_ = false;
  bool commas_ = false;
};

}  // namespace ember::detail
