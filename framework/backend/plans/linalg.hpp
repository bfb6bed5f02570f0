#pragma once

// Descriptors of the kernels that LAPACK and cuSOLVER supply. Floats are all float32 or all
// float64. No tensor is empty, and no matrix has 2^31 elements. Matrices are [batch, rows, columns]
// and, unless they are said to have any strides, column-major: their transposes are contiguous.

#include <cstdint>

#include "framework/core/tensor/tensor.hpp"

namespace ember::detail {

/// Uninitialised column-major matrices.
[[nodiscard]] inline Tensor empty_column_major(std::int64_t batch, std::int64_t rows,
                                               std::int64_t columns, const Tensor& like) {
  return Tensor::empty({batch, columns, rows}, like.dtype(), like.device()).transpose(1, 2);
}

/// The factors of each matrix [m, n] of a batch. A result that its kind does not name is undefined.
struct Factorization {
  enum class Kind : std::uint8_t {
    /// From the input's lower triangle, to that of `factors`.
    cholesky,
    /// Both triangles in `factors`, and `pivots`.
    lu,
    /// R in the upper triangle of `factors`. With `vectors`, m or min(m, n) columns of Q in `left`.
    qr,
    /// From the finite lower triangle, ascending `values`. With `vectors`, those in `factors`.
    eigh,
    /// For finite matrices with m >= n, descending `values`. With `vectors`, m or n columns of U in
    /// `left`, and the transpose of V in `right`.
    svd,
  };

  Kind kind = Kind::lu;
  bool vectors = false;
  Tensor input = {};    ///< with any strides
  Tensor factors = {};  ///< for every kind: a copy of the input, on which the library works
  Tensor left = {};
  Tensor right = {};
  Tensor values = {};  ///< contiguous [batch, n]
  Tensor pivots = {};  ///< contiguous int32 [batch, n]: row i was swapped with this one, from 1
  /// For every kind, contiguous int32 [batch]: LAPACK's `info`, which is 0 on success. Otherwise it
  /// is the order of a minor that is not positive or of a pivot that is 0, or says that an
  /// iteration did not converge. Only `lu` has results then.
  Tensor status = {};
};

/// `matrices @ solutions = right_sides`, for square matrices.
struct LinearSystem {
  /// Which triangle of `matrices` is read, or that they are the factors of an `lu`.
  enum class Kind : std::uint8_t { lower, upper, lu };

  Kind kind = Kind::lu;
  bool transposed = false;     ///< the system has the transposes of those matrices
  bool unit_diagonal = false;  ///< for a triangle
  Tensor matrices = {};
  Tensor pivots = {};       ///< for `lu`
  Tensor right_sides = {};  ///< with any strides
  Tensor solutions = {};
};

}  // namespace ember::detail
