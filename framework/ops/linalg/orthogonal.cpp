// The factorisations with orthonormal vectors: QR, symmetric eigenvectors and the SVD.

#include "framework/autograd/record.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/linalg.hpp"
#include "framework/ops/linalg/matrices.hpp"
#include "framework/ops/matmul.hpp"
#include "framework/ops/pad.hpp"
#include "framework/ops/rearrange.hpp"
#include "framework/ops/reduce.hpp"
#include "framework/ops/views.hpp"

namespace ember::linalg {

using namespace detail;

namespace {

/// `a / b`, but 0 where both are. So repeated or zero values spoil only the gradients of a function
/// that depends on their vectors, which are not unique.
Variable over_gap(const Variable& a, const Variable& b) {
  return a / where(logical_and(a == 0, b == 0), 1, b);
}

Variable minus_transpose(const Variable& x) { return x - flipped(x); }

/// `values[j] - values[i]` at [i][j].
Variable gaps_between(const Variable& values) {
  return values.unsqueeze(-2) - values.unsqueeze(-1);
}

/// `left @ diag_embed(values) @ right`.
Variable recombined(const Variable& left, const Variable& values, const Variable& right) {
  return matmul(left * values.unsqueeze(-2), right);
}

/// The libraries may never return from NaN, or give finite values for it.
MatrixFactors spectrum_of(const char* operation, Factorization::Kind kind, const Variable& a,
                          Vectors vectors) {
  const Variable read = kind == Factorization::Kind::eigh ? tril(a.detach()) : a.detach();
  refuse_failed(operation, logical_not(all(isfinite(read), {-2, -1})), "holds NaN or an infinity");
  MatrixFactors found = factorized(operation, kind, a, vectors);
  refuse_failed(operation, found.status != 0, "keeps the algorithm from converging");
  return found;
}

Variable qr_gradient(const Variables& g, const Variable& q, const Variable& r, QrMode mode) {
  const std::int64_t m = mode == QrMode::r ? 0 : r.size(-2);
  const std::int64_t n = r.size(-1);
  if (mode == QrMode::r || m > n) {
    fail("qr: the gradient needs QrMode::reduced, but the mode was {}",
         mode == QrMode::r ? "r" : "complete, for a tall matrix");
  }
  const auto over_r = [&](const Variable& x) {
    return solve_triangular(flipped(narrow(r, -1, 0, m)), x, Triangle::lower, {.left = false});
  };
  const Variable inner = matmul(g[1], flipped(r)) - matmul(flipped(q), g[0]);
  if (m == n) return over_r(matmul(q, triu(inner) + flipped(triu(inner, 1))) + g[0]);
  return matmul(q, g[1]) - pad(over_r(matmul(q, tril(minus_transpose(inner)))), {0, n - m});
}

Variable eigh_gradient(const Variables& g, const Variable& values, const Variable& vectors) {
  const Variable turn = minus_transpose(matmul(flipped(vectors), g[1])) / 2;
  const Variable middle = diag_embed(g[0]) + over_gap(turn, gaps_between(values));
  return matmul(vectors, matmul(middle, flipped(vectors)));
}

/// For matrices that are not wide.
Variable svd_gradient(const Variables& g, const Variable& whole_u, const Variable& s,
                      const Variable& vh) {
  const Variable u = narrow(whole_u, -1, 0, s.size(-1));
  const Variable of_u = narrow(g[0], -1, 0, s.size(-1));
  const Variable along_u = matmul(flipped(u), of_u);
  const Variable turn = minus_transpose(along_u) * s.unsqueeze(-2) +
                        s.unsqueeze(-1) * minus_transpose(matmul(vh, flipped(g[2])));
  Variable left = matmul(u, diag_embed(g[1]) + over_gap(turn, gaps_between(square(s))));
  if (u.size(-2) > u.size(-1)) left = left + over_gap(of_u - matmul(u, along_u), s.unsqueeze(-2));
  return matmul(left, vh);
}

/// With the triangle that is to be read as the lower one.
Variable symmetric_matrices(const char* operation, const Variable& a, const EighOptions& options) {
  const Variable wide = square_matrices(operation, a);
  return options.uplo == Triangle::upper ? flipped(wide) : wide;
}

}  // namespace

QrResult qr(const Variable& a, const QrOptions& options) {
  const char* const name = "qr";
  const ProfileOperation profiled(name);
  const Variable x = float_matrices(name, a);
  const bool is_complete = options.mode == QrMode::complete;
  const Vectors vectors = options.mode == QrMode::r ? Vectors::none
                          : is_complete             ? Vectors::full
                                                    : Vectors::reduced;
  const MatrixFactors found = factorized(name, Factorization::Kind::qr, x, vectors);
  const Variable q = found.left.defined() ? found.left : zeros({0}, like(x, {}));
  const Variable r = triu(is_complete ? found.factors : slice(found.factors, -2, 0, x.size(-1)));
  const Variables results =
      record_all(name, {q.contiguous(), r},
                 wrt(x, qr_gradient, saved_result[0], saved_result[1], options.mode));
  return {narrowed_like(results[0], a), narrowed_like(results[1], a)};
}

EighResult eigh(const Variable& a, const EighOptions& options) {
  const char* const name = "eigh";
  const ProfileOperation profiled(name);
  const Variable x = symmetric_matrices(name, a, options);
  const MatrixFactors found = spectrum_of(name, Factorization::Kind::eigh, x, Vectors::full);
  const Variables results = record_all(name, {found.values, found.factors.contiguous()},
                                       wrt(x, eigh_gradient, saved_result[0], saved_result[1]));
  return {narrowed_like(results[0], a), narrowed_like(results[1], a)};
}

// This and `svdvals` find the vectors in backward. With them, the values would come from another
// algorithm, and their bits would depend on whether a gradient is recorded.
Variable eigvalsh(const Variable& a, const EighOptions& options) {
  const char* const name = "eigvalsh";
  const ProfileOperation profiled(name);
  const Variable x = symmetric_matrices(name, a, options);
  const auto rule = [](const Variable& g, const Variable& matrices) {
    const Variable vectors = eigh(matrices).eigenvectors;
    return recombined(vectors, g, flipped(vectors));
  };
  const MatrixFactors found = spectrum_of(name, Factorization::Kind::eigh, x, Vectors::none);
  return narrowed_like(record(name, found.values, wrt(x, rule, x)), a);
}

SvdResult svd(const Variable& a, const SvdOptions& options) {
  const char* const name = "svd";
  const ProfileOperation profiled(name);
  const Variable x = float_matrices(name, a);
  const bool is_wide = x.size(-2) < x.size(-1);
  const Variable tall = is_wide ? flipped(x) : x;
  const MatrixFactors found = spectrum_of(name, Factorization::Kind::svd, tall,
                                          options.full_matrices ? Vectors::full : Vectors::reduced);
  const Variables results =
      record_all(name, {found.left, found.values, found.right},
                 wrt(tall, svd_gradient, saved_result[0], saved_result[1], saved_result[2]));
  return {narrowed_like(is_wide ? flipped(results[2]) : results[0], a),
          narrowed_like(results[1], a),
          narrowed_like(is_wide ? flipped(results[0]) : results[2], a)};
}

Variable svdvals(const Variable& a) {
  const char* const name = "svdvals";
  const ProfileOperation profiled(name);
  const Variable x = float_matrices(name, a);
  const auto rule = [](const Variable& g, const Variable& matrices) {
    const SvdResult parts = svd(matrices, {.full_matrices = false});
    return recombined(parts.u, g, parts.vh);
  };
  const MatrixFactors found = spectrum_of(name, Factorization::Kind::svd,
                                          x.size(-2) < x.size(-1) ? flipped(x) : x, Vectors::none);
  return narrowed_like(record(name, found.values, wrt(x, rule, x)), a);
}

}  // namespace ember::linalg
