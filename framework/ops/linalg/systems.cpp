// Linear systems, inverses and Cholesky factors.

#include "framework/autograd/record.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/linalg.hpp"
#include "framework/ops/linalg/matrices.hpp"
#include "framework/ops/matmul.hpp"
#include "framework/ops/rearrange.hpp"
#include "framework/ops/reduce.hpp"
#include "framework/ops/views.hpp"

namespace ember::linalg {

using namespace detail;

namespace {

/// Checks `b` against the square `a`, and gives it as matrices in at least float32.
Variable right_sides(const char* operation, const Variable& a, const Variable& b, bool left,
                     bool as_vectors) {
  check_operands(operation, a, b);
  const Variable sides = as_vectors ? unsqueeze(b, -1) : b;
  if (sides.dim() < 2 || sides.size(left ? -2 : -1) != a.size(-1)) {
    fail("{}: for {} with `a` of shape {}, expected `b` to have {} {}, but its shape is {}",
         operation, left ? "a @ x = b" : "x @ a = b", a.shape(), a.size(-1),
         left ? "rows" : "columns", b.shape());
  }
  return sides.to(widened(b.dtype()));
}

MatrixFactors invertible_lu(const char* operation, const Variable& a) {
  MatrixFactors lu = factorized(operation, Factorization::Kind::lu, a);
  refuse_failed(operation, lu.status != 0, "is singular");
  return lu;
}

/// `x @ a = b` is `transpose(a) @ transpose(x) = transpose(b)`.
Variable solved_on_side(const char* operation, SystemForm form, const Variable& a,
                        const Variable& factors, const Variable& pivots, const Variable& b) {
  if (!form.transposed) return solved(operation, form, a, factors, pivots, b);
  return flipped(solved(operation, form, a, factors, pivots, flipped(b)));
}

/// It is symmetric, as the matrices are taken to be.
Variable cholesky_gradient(const Variable& g, const Variable& l) {
  const Variable product = matmul(flipped(l), g);
  const Variable middle = (tril(product) + flipped(tril(product, -1))) / 2;
  return solve_triangular(l, solve_triangular(flipped(l), middle, Triangle::upper), Triangle::lower,
                          {.left = false});
}

}  // namespace

Variable cholesky(const Variable& a, const CholeskyOptions& options) {
  const char* const name = "cholesky";
  const ProfileOperation profiled(name);
  const Variable wide = square_matrices(name, a);
  const Variable x = options.upper ? flipped(wide) : wide;
  const MatrixFactors found = factorized(name, Factorization::Kind::cholesky, x);
  // Not every library notices NaN.
  const Variable has_nan = any(isnan(diagonal(found.factors, 0, -2, -1)), -1);
  refuse_failed(name, logical_or(found.status, has_nan), "is not positive definite");
  const Variable l = record(name, tril(found.factors), wrt(x, cholesky_gradient, saved_result));
  return narrowed_like(options.upper ? flipped(l) : l, a);
}

Variable solve(const Variable& a, const Variable& b, const SolveOptions& options) {
  const char* const name = "solve";
  const ProfileOperation profiled(name);
  const Variable matrices = square_matrices(name, a);
  const bool as_vectors = dense(name, b).dim() == 1 || b.shape() == a.shape().slice(0, a.dim() - 1);
  if (as_vectors && !options.left)
    fail("solve: x @ a = b takes no vectors, but `b` of shape {} counts as such", b.shape());
  const Variable sides = right_sides(name, a, b, options.left, as_vectors);
  const MatrixFactors lu = invertible_lu(name, matrices);
  const Variable x =
      solved_on_side(name, {.transposed = !options.left}, matrices, lu.factors, lu.pivots, sides);
  return narrowed_like(as_vectors ? squeeze(x, -1) : x, a);
}

Variable solve_triangular(const Variable& a, const Variable& b, Triangle triangle,
                          const SolveTriangularOptions& options) {
  const char* const name = "solve_triangular";
  const ProfileOperation profiled(name);
  const Variable matrices = square_matrices(name, a);
  const Variable sides = right_sides(name, a, b, options.left, false);
  const SystemForm form{
      .kind = triangle == Triangle::upper ? LinearSystem::Kind::upper : LinearSystem::Kind::lower,
      .transposed = !options.left,
      .unit_diagonal = options.unitriangular};
  return narrowed_like(solved_on_side(name, form, matrices, matrices, {}, sides), a);
}

Variable inv(const Variable& a) {
  const char* const name = "inv";
  const ProfileOperation profiled(name);
  const Variable x = square_matrices(name, a);
  const MatrixFactors lu = invertible_lu(name, x);
  const auto rule = [](const Variable& g, const Variable& y) {
    return -matmul(flipped(y), matmul(g, flipped(y)));
  };
  return narrowed_like(
      record(name, solutions_of(name, {}, lu.factors, lu.pivots, identities_like(x)),
             wrt(x, rule, saved_result)),
      a);
}

}  // namespace ember::linalg
