#pragma once

// The three differentiable operations behind all indexing. Each is a derivative of the others.

#include <cstdint>

#include "framework/autograd/variable/view_region.hpp"

namespace ember {
enum class ScatterReduction : std::uint8_t;
}

namespace ember::detail {

/// Elements of a table: for each element of `index`, the one at the same position, but along `axis`
/// at that index. The index is int64, checked, and of the table's rank.
struct IndexedElements {
  int axis;
  Variable index;
  bool distinct = false;  ///< known to name no place twice

  /// Whole slices of a table of this shape, from flat indices.
  [[nodiscard]] static IndexedElements slices(Shape table, int axis, const Variable& ids);

  /// How far each lies from the start of `table` in memory, as flat int64.
  [[nodiscard]] Tensor offsets_in(const Tensor& table) const;

  /// What `table` holds there.
  [[nodiscard]] Variable read(const char* operation, const Variable& table) const;
  /// The gradient of that for a table of this shape, as a sparse Variable with an entry per index.
  [[nodiscard]] Variable sparse_gradient(const Variable& g, const Shape& table) const;
  /// A copy of `table` with `values`, of the index's shape, there. The last of repeated ones stays.
  [[nodiscard]] Variable assigned(const char* operation, const Variable& table,
                                  const Variable& values) const;
  /// The same on the tape alone, where the table is a region of `base`. The result has the elements
  /// of `base`, which the caller then assigns to.
  [[nodiscard]] Variable to_be_assigned(const char* operation, const Variable& base,
                                        const ViewRegion& table, const Variable& values) const;
  /// A copy of `table` with `values` added there.
  [[nodiscard]] Variable added(const char* operation, const Variable& table,
                               const Variable& values) const;
  /// Adds `values` to the elements of `table` itself, off the tape, in time that does not grow with
  /// the table.
  void add_in_place(const Tensor& table, const Tensor& values) const;

  // Defined in scatter_reduce.cpp.

  /// A copy of `table` in which each place that is named holds the reduction of its values.
  [[nodiscard]] Variable reduced(const char* operation, const Variable& table,
                                 const Variable& values, ScatterReduction reduce,
                                 bool include_self) const;
};

/// The tensor without the repeats that `expand` made.
[[nodiscard]] Tensor without_repeats(const Tensor& tensor);

/// Integer indices into dimension `axis` of `table` as int64, each at least `low` and below the
/// extent. They share their storage where they can, so that a later change to them is noticed.
[[nodiscard]] Variable checked_indices(const char* operation, const Variable& indices,
                                       const Variable& table, int axis, std::int64_t low = 0);

/// The same where negative indices count from the end. None of the result is negative.
[[nodiscard]] Variable wrapped_indices(const char* operation, const Variable& indices,
                                       const Variable& table, int axis);

}  // namespace ember::detail
