#pragma once

// Inputs for a row, on the device of this run. The same extents always give the same values.

#include <cstdint>
#include <map>

#include "tests/ops/table/table.hpp"

namespace ember::table {

using Extents = std::map<char, std::int64_t>;

/// Small extents for a row's letters, with neighbours unlike each other.
[[nodiscard]] Extents small_extents(const Row& row);

[[nodiscard]] Variables draw(const Row& row, const Extents& extents, bool scalars = false);
[[nodiscard]] Variables draw_equal(const Row& row, std::int64_t extent);
/// Grows the extents until an input or an output has this many elements.
[[nodiscard]] Variables draw_large(const Row& row, std::int64_t elements);

[[nodiscard]] std::int64_t most_elements(const Variables& variables);

/// New leaves with the floats in another dtype.
[[nodiscard]] Variables converted(Variables inputs, DType dtype);

}  // namespace ember::table
