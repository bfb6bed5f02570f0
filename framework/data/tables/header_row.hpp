#pragma once

// Telling a table's header from the titles above it and the data below.

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "framework/data/tables/sample.hpp"

namespace ember::detail {

/// The row that has all the names, unless it is data that happens to hold them.
[[nodiscard]] std::optional<std::size_t> header_by_names(const RowSample& sample,
                                                         const std::vector<std::string>& names);

/// The header of a sample with a row or more, from which cells are filled and which are numbers.
[[nodiscard]] std::size_t header_by_shape(const RowSample& sample);

/// Whether a row has values, such as numbers, and no word that stands above one.
[[nodiscard]] bool resembles_data(const RowSample& sample, std::size_t row);

}  // namespace ember::detail
