#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "framework/core/shape.hpp"

namespace ember::detail {

/// The `Shard::bounds` of tables of these shapes. The largest come first, each whole onto the rank
/// that holds least. One that would take that rank a tenth past its share is split by rows instead,
/// into the room that the others leave, over as few ranks as that allows.
[[nodiscard]] std::vector<std::vector<std::int64_t>> place_tables(std::span<const Shape> tables,
                                                                  int ranks);

/// The ranks that hold any rows, or else rank 0.
[[nodiscard]] std::vector<int> owners_of(std::span<const std::int64_t> bounds);

}  // namespace ember::detail
