#pragma once

#include <array>
#include <cstdint>
#include <utility>
#include <vector>

namespace ember::detail {

/// A set of `einsum`'s labels, one bit for each.
using LabelSet = std::uint64_t;
using LabelExtents = std::array<std::int64_t, 64>;

/// The pairs to contract, in order. The operands count from 0, and each product takes the next
/// number. For up to 8 operands no order has fewer multiplications; more are first joined greedily.
[[nodiscard]] std::vector<std::pair<int, int>> contraction_order(
    const std::vector<LabelSet>& operands, LabelSet result, const LabelExtents& extents);

}  // namespace ember::detail
