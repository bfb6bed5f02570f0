#pragma once

// Working out how a table was saved: its delimiter, its quoting, and where its data starts.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "framework/data/table.hpp"
#include "framework/data/tables/row_reader.hpp"

namespace ember::detail {

struct TableLayout {
  /// The header, or else the first row. Every row must have as many cells.
  struct Heading {
    std::int64_t line = 0;
    std::vector<std::string> cells = {};
    std::size_t extent = 0;
  };

  Dialect dialect;
  bool is_json = false;  ///< each line holds an object, and there is no heading
  Heading heading;
  std::size_t data_offset = 0;
  std::int64_t data_line = 0;
};

/// How much of a table's text is at hand.
enum class TextAtHand { all, sample };

/// Warns of what it may have got wrong.
[[nodiscard]] TableLayout lay_out(std::string_view text, TextAtHand at_hand,
                                  const std::string& source, const data::TableOptions& options);

/// A stream gives up on a quote that stays open for more bytes than this.
constexpr std::size_t longest_quote = 1 << 24;

/// Whether the start of a text has all the rows that decide its layout.
[[nodiscard]] bool holds_sample(std::string_view start, const data::TableOptions& options);

}  // namespace ember::detail
