#pragma once

#include <utility>

#include "framework/autograd/variable.hpp"
#include "framework/backend/plans/rows.hpp"

namespace ember::detail {

/// A sparse Variable taken apart. Its operations are dense ones on `values`, so their gradients, of
/// any order, need no rules of their own.
struct SparseParts {
  /// Coalesced, and with `sparse_dim` raised to at least the given one. Refuses a dense Variable.
  [[nodiscard]] static SparseParts of(const char* operation, const Variable& x, int sparse_dim = 0);

  /// Off the tape, and for reading only: int64 [sparse_dim, nnz].
  [[nodiscard]] Variable indices() const { return Variable(pattern->indices); }
  /// The sparse Variable with the same pattern and other values.
  [[nodiscard]] Variable with(const Variable& other_values) const;

  Ref<Pattern> pattern;
  Variable values;  ///< for reading only
};

/// The entries of `x` when it is broadcast to `shape`. They are distinct, but may be out of order.
[[nodiscard]] SparseParts broadcast_entries(const char* operation, const Variable& x,
                                            const Shape& shape);

/// Groups entries by their int64 `keys`, which are vectors of indices within `extents`.
[[nodiscard]] Groups grouped_by(const Variables& keys, const Shape& extents);

/// The i and the j of every `picks[i] == sorted[j]`, in order of i and then j. Both are contiguous
/// vectors of int64 indices.
[[nodiscard]] std::pair<Variable, Variable> equal_pairs(const Variable& picks,
                                                        const Variable& sorted);

/// A pattern of int64 indices that are known to be within the shape, and that nothing will change.
[[nodiscard]] Ref<Pattern> trusted_pattern(const Shape& shape, const Variable& indices,
                                           bool coalesced = false);

/// Refuses an `out` for a sparse result.
void refuse_sparse_out(const char* operation, const Variable& out);

[[nodiscard]] inline bool is_sparse(const Variable& x) { return x.defined() && x.is_sparse(); }

}  // namespace ember::detail
