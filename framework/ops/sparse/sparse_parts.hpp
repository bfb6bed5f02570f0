#pragma once

#include "framework/autograd/variable.hpp"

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

/// A pattern of int64 indices that are known to be within the shape, and that nothing will change.
[[nodiscard]] Ref<Pattern> trusted_pattern(const Shape& shape, const Variable& indices,
                                           bool coalesced = false);

/// Refuses an `out` for a sparse result.
void refuse_sparse_out(const char* operation, const Variable& out);

[[nodiscard]] inline bool is_sparse(const Variable& x) { return x.defined() && x.is_sparse(); }

}  // namespace ember::detail
