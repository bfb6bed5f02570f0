#pragma once

// Working out how a table was saved: its delimiter, and which row is its header.

#include <cstddef>
#include <string>
#include <string_view>

#include "framework/data/table.hpp"
#include "framework/data/tables/records.hpp"

namespace ember::detail {

/// Equal for names that differ only in case, or in the spaces, hyphens and underscores between
/// their words.
[[nodiscard]] std::wstring name_key(std::string_view name);

struct TableLayout {
  Records records;
  char delimiter;      ///< '\n' where each line is a single cell
  std::size_t header;  ///< among the rows; the first, if the table has none
};

[[nodiscard]] TableLayout lay_out(std::string_view text, const data::TableOptions& options);

}  // namespace ember::detail
