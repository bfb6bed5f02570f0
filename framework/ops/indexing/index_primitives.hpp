#pragma once

// The three differentiable operations behind all indexing. Each is a derivative of the others.

#include <cstdint>

#include "framework/autograd/variable.hpp"

namespace ember::detail {

/// Elements of a table: for each element of `index`, the one at the same position, but along `axis`
/// at that index. The index is int64, checked, and of the table's rank.
struct Places {
  int axis;
  Variable index;

  /// Whole slices of a table of this shape, from flat indices.
  [[nodiscard]] static Places slices(Shape table, int axis, const Variable& ids);

  /// What `table` holds there.
  [[nodiscard]] Variable read(const char* operation, const Variable& table) const;
  /// A copy of `table` with `values`, of the index's shape, there. The last of repeated ones stays.
  [[nodiscard]] Variable assigned(const char* operation, const Variable& table,
                                  const Variable& values) const;
  /// A copy of `table` with `values` added there.
  [[nodiscard]] Variable added(const char* operation, const Variable& table,
                               const Variable& values) const;
};

/// Integer indices into dimension `axis` of `table` as int64, each at least `low` and below the
/// extent. They share their storage where they can, so that a later change to them is noticed.
[[nodiscard]] Variable checked_indices(const char* operation, const Variable& indices,
                                       const Variable& table, int axis, std::int64_t low = 0);

}  // namespace ember::detail
