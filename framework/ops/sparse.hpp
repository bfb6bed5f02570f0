#pragma once

// Hybrid COO Variables: the first `sparse_dim` dimensions are indexed, and each index selects a
// dense block of the rest. Repeated indices add up.

#include <optional>

#include "framework/autograd/variable.hpp"

namespace ember {

/// The options of `sparse_zeros`.
struct SparseZerosOptions {
  int sparse_dim = 1;
  DType dtype = DType::float32;
  Device device = {};
  bool requires_grad = false;
};

/// The options of `sampled_addmm`.
struct SampledAddmmOptions {
  double beta = 1;
  double alpha = 1;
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

/// From a dense Variable, it stores the blocks that hold anything but zeros. From a sparse one, it
/// keeps all that is stored under the new split. By default every dimension is sparse.
[[nodiscard]] Variable to_sparse(const Variable& x, std::optional<int> sparse_dim = {});

/// A matrix in compressed sparse rows. Row i has the entries from `crow_indices[i]` up to
/// `crow_indices[i + 1]`.
struct Csr {
  Variable crow_indices;
  Variable col_indices;
  Variable values;
};

/// From CSR arrays, which are checked and copied. Gradients flow to `values`.
[[nodiscard]] Variable sparse_csr(const Variable& crow_indices, const Variable& col_indices,
                                  const Variable& values, const Shape& shape);
/// The CSR arrays of a sparse matrix, with the columns of each row sorted and distinct.
[[nodiscard]] Csr to_csr(const Variable& x);

/// A copy of the stored indices: int64 [sparse_dim, nnz].
[[nodiscard]] Variable indices(const Variable& x);
/// A copy of the stored values. To carry a gradient, `x` must be coalesced.
[[nodiscard]] Variable values(const Variable& x);

/// `beta * input + alpha * matmul(mat1, mat2)`, computed only where the sparse `input` stores an
/// entry. The dense `mat1` [..., n, k] and `mat2` [..., k, m] have one batch shape, and `input` is
/// [..., n, m] or [n, m]. Every dimension of the result is sparse.
[[nodiscard]] Variable sampled_addmm(const Variable& input, const Variable& mat1,
                                     const Variable& mat2, const SampledAddmmOptions& options = {});

}  // namespace ember
