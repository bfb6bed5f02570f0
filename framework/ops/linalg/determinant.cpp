// Determinants. Their gradient is the matrix of cofactors, which singular matrices have too.

#include "framework/autograd/record.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/join.hpp"
#include "framework/ops/linalg.hpp"
#include "framework/ops/linalg/matrices.hpp"
#include "framework/ops/math.hpp"
#include "framework/ops/matmul.hpp"
#include "framework/ops/rearrange.hpp"
#include "framework/ops/reduce.hpp"
#include "framework/ops/scan.hpp"
#include "framework/ops/views.hpp"

namespace ember::linalg {

using namespace detail;

namespace {

/// One number for each matrix, shaped to broadcast against them.
Variable per_matrix(const Variable& x) { return x.unsqueeze(-1).unsqueeze(-1); }

/// The int64 determinant of the permutation.
Variable sign_of_swaps(const Variable& pivots) {
  const Variable unmoved = arange(1, pivots.size(-1) + 1, 1, like(pivots, {}));
  return 1 - 2 * (sum(pivots != unmoved, -1) % 2);
}

/// For each element, the product of the others along the last dimension. It divides by none.
Variable product_of_others(const Variable& x) {
  const auto of_earlier = [](const Variable& y) {
    return cumprod(cat({ones_like(slice(y, -1, 0, 1)), slice(y, -1, 0, -1)}, -1), -1);
  };
  return of_earlier(x) * flip(of_earlier(flip(x, -1)), -1);
}

/// `sign * u @ middle @ vh`, with the sign of the determinant of `u @ vh`. That turns the cofactors
/// of the diagonal matrix `s` into those of the whole, and likewise their derivatives.
Variable rotated_back(const SvdResult& parts, const Variable& middle) {
  const Variable sign = slogdet(matmul(parts.u.detach(), parts.vh.detach())).sign;
  return per_matrix(sign) * matmul(matmul(parts.u, middle), parts.vh);
}

/// The formula with inverses would cancel to noise near a singular matrix.
Variable cofactors_gradient(const Variable& g, const Variable& a) {
  const SvdResult parts = svd(a);
  const Variable on_diagonal = identities_like(a) != 0;
  // At [i][j], the product of all singular values but those two.
  const Variable others =
      where(on_diagonal, 0, product_of_others(where(on_diagonal, 1, parts.s.unsqueeze(-2))));
  const Variable h = matmul(matmul(flipped(parts.u), g), flipped(parts.vh));
  const Variable sums = sum(others * diagonal(h, 0, -2, -1).unsqueeze(-2), -1);
  return rotated_back(parts, diag_embed(sums) - others * flipped(h));
}

/// The determinant times the transposed inverse, or by the SVD where that breaks down.
Variable cofactors_of(const Variable& a, const Variable& factors, const Variable& pivots,
                      const Variable& determinant) {
  const NoGrad off_the_tape;
  const Variable identities = identities_like(a);
  Variable regular = per_matrix(determinant) *
                     solutions_of("det", {.transposed = true}, factors, pivots, identities);
  const Variable overflows =
      logical_and(isfinite(determinant), logical_not(all(isfinite(regular), {-2, -1})));
  const Variable singular = per_matrix(logical_or(determinant == 0, overflows));
  if (!holds(any(singular))) return regular;
  const SvdResult parts = svd(where(singular, a, identities));
  return where(singular, rotated_back(parts, diag_embed(product_of_others(parts.s))), regular);
}

Variable determinant_gradient(const Variable& g, const Variable& a, const Variable& factors,
                              const Variable& pivots, const Variable& determinant) {
  return per_matrix(g) * record("det_backward", cofactors_of(a, factors, pivots, determinant),
                                wrt(a, cofactors_gradient, a));
}

Variable slogdet_gradient(const Variables& g, const Variable& a, const Variable& factors,
                          const Variable& pivots) {
  return per_matrix(g[1]) *
         solved("slogdet", {.transposed = true}, a, factors, pivots, identities_like(a));
}

}  // namespace

Variable det(const Variable& a) {
  const char* const name = "det";
  const ProfileOperation profiled(name);
  const Variable x = square_matrices(name, a);
  const MatrixFactors lu = factorized(name, Factorization::Kind::lu, x);
  return narrowed_like(
      record(name, prod(diagonal(lu.factors, 0, -2, -1), -1) * sign_of_swaps(lu.pivots),
             wrt(x, determinant_gradient, x, lu.factors, lu.pivots, saved_result)),
      a);
}

SlogdetResult slogdet(const Variable& a) {
  const char* const name = "slogdet";
  const ProfileOperation profiled(name);
  const Variable x = square_matrices(name, a);
  const MatrixFactors lu = factorized(name, Factorization::Kind::lu, x);
  const Variable pivots = diagonal(lu.factors, 0, -2, -1);
  const Variables results = record_all(
      name, {prod(sign(pivots), -1) * sign_of_swaps(lu.pivots), sum(log(abs(pivots)), -1)},
      wrt(x, slogdet_gradient, x, lu.factors, lu.pivots));
  return {narrowed_like(results[0], a), narrowed_like(results[1], a)};
}

}  // namespace ember::linalg
