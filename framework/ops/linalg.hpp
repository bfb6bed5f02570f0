#pragma once

// Factorisations and linear systems. The matrices are floats in the last two dimensions, and the
// dimensions before those are a batch. An error about one matrix names its place in the batch.

#include <cstdint>

#include "framework/ops/into.hpp"

namespace ember::linalg {

/// The options of `cholesky`.
struct CholeskyOptions {
  bool upper = false;  ///< reads the upper triangle, and gives the transposed factor
};

/// The options of `solve`.
struct SolveOptions {
  bool left = true;  ///< if false, the system is `x @ a = b`
};

/// The options of `solve_triangular`.
struct SolveTriangularOptions {
  bool left = true;            ///< if false, the system is `x @ a = b`
  bool unitriangular = false;  ///< the diagonal is not read, and counts as ones
};

/// A triangle of a matrix, with the diagonal.
enum class Triangle : bool { lower, upper };

/// The options of `eigh` and `eigvalsh`.
struct EighOptions {
  Triangle uplo = Triangle::lower;  ///< the part that is read
};

/// Which factors `qr` gives for a matrix [m, n], where k is the smaller of m and n.
enum class QrMode : std::uint8_t {
  reduced,   ///< [m, k] and [k, n]
  complete,  ///< [m, m] and [m, n]; no gradient if m > n
  r,         ///< an empty `q`, and [k, n]; no gradient
};

/// The options of `qr`.
struct QrOptions {
  QrMode mode = QrMode::reduced;
};

/// The options of `svd`.
struct SvdOptions {
  bool full_matrices = true;  ///< `u` and `vh` are square; their extra vectors have no gradient
};

/// What `slogdet` gives.
struct SlogdetResult {
  Variable sign;
  Variable logabsdet;
};

/// What `qr` gives.
struct QrResult {
  Variable q;
  Variable r;
};

/// What `eigh` gives.
struct EighResult {
  Variable eigenvalues;   ///< ascending
  Variable eigenvectors;  ///< in the columns
};

/// What `svd` gives.
struct SvdResult {
  Variable u;
  Variable s;  ///< descending
  Variable vh;
};

/// The lower triangular `l` with `l @ transpose(l) = a`, for a symmetric positive definite `a`.
/// Only the lower triangle of `a` is read.
[[nodiscard]] Variable cholesky(const Variable& a, const CholeskyOptions& options = {});

/// The `x` with `a @ x = b`, for an invertible `a`. The batches broadcast. `b` counts as vectors if
/// it is 1-D, or has the shape of `a` without the last dimension.
[[nodiscard]] Variable solve(const Variable& a, const Variable& b,
                             const SolveOptions& options = {});

/// The same for matrices `b`, with one triangle of `a` and zeros in place of the rest. It does not
/// check the diagonal: a zero there gives infinities or NaN.
[[nodiscard]] Variable solve_triangular(const Variable& a, const Variable& b, Triangle triangle,
                                        const SolveTriangularOptions& options = {});

/// The inverse. To multiply by it, `solve` is faster and more accurate.
[[nodiscard]] Variable inv(const Variable& a);

/// The determinant. A singular matrix gives 0, and has a gradient too.
[[nodiscard]] Variable det(const Variable& a);

/// The determinant's sign and the logarithm of its magnitude: 0 and `-inf` for a singular matrix.
[[nodiscard]] SlogdetResult slogdet(const Variable& a);

/// `a = q @ r`, where `q` has orthonormal columns and `r` is upper triangular.
[[nodiscard]] QrResult qr(const Variable& a, const QrOptions& options = {});

/// The eigenvalues and orthonormal eigenvectors of a symmetric matrix.
[[nodiscard]] EighResult eigh(const Variable& a, const EighOptions& options = {});
/// The eigenvalues alone.
[[nodiscard]] Variable eigvalsh(const Variable& a, const EighOptions& options = {});

/// The singular value decomposition, `a = u @ diag_embed(s) @ vh`.
[[nodiscard]] SvdResult svd(const Variable& a, const SvdOptions& options = {});
/// The singular values alone.
[[nodiscard]] Variable svdvals(const Variable& a);

/// The cross products of the vectors of 3 along `dim`. The other dimensions broadcast.
Variable cross(const Variable& a, const Variable& b, std::int64_t dim = -1, const Into& into = {});

}  // namespace ember::linalg
