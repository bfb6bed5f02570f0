#pragma once

// JSON Lines: an object on each line, whose keys name the columns.

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "framework/data/tables/column_names.hpp"
#include "framework/data/tables/row_reader.hpp"

namespace ember::detail {

/// Whether the first line is a JSON object. Refuses a text that is one JSON document of objects.
[[nodiscard]] bool starts_as_json_lines(std::string_view text, const std::string& source);

/// Keys and values. A number keeps its spelling, and null is blank.
using JsonFields = std::vector<std::pair<std::string, std::string>>;

[[nodiscard]] JsonFields json_fields(const TextRow& line, const std::string& source);

/// Makes the values the row's cells. Keys that name no column are left out.
void place_fields(JsonFields fields, const ColumnNames& columns, const std::string& source,
                  TextRow& row);

}  // namespace ember::detail
