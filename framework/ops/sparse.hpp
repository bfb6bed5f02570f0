#pragma once

// Hybrid COO Variables: the first `sparse_dim` dimensions are indexed, and each index selects a
// dense block of the rest. Repeated indices add up.

#include "framework/autograd/variable.hpp"

namespace ember {

struct SparseZerosOptions {
  int sparse_dim = 1;
  DType dtype = DType::float32;
  Device device = {};
  bool requires_grad = false;
};

/// From integer `indices` [sparse_dim, nnz] and float `values` [nnz, dense dimensions...]. Both are
/// checked and copied, and gradients flow to `values`.
[[nodiscard]] Variable sparse_coo(const Variable& indices, const Variable& values,
                                  const Shape& shape);
/// A sparse Variable that stores nothing.
[[nodiscard]] Variable sparse_zeros(const Shape& shape, const SparseZerosOptions& options = {});

/// The same tensor with its indices sorted and repeats added up. Stored zeros stay.
[[nodiscard]] Variable coalesce(const Variable& x);
/// The dense equal; a dense Variable is returned as it is.
[[nodiscard]] Variable to_dense(const Variable& x);

/// A copy of the stored indices: int64 [sparse_dim, nnz].
[[nodiscard]] Variable indices(const Variable& x);
/// A copy of the stored values. To carry a gradient, `x` must be coalesced.
[[nodiscard]] Variable values(const Variable& x);

}  // namespace ember
