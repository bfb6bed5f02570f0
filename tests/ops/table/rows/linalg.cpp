#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

using namespace linalg;

/// Close to the identity at any size, so well conditioned.
Variable dominant(const Variable& x) {
  return x / (4 * x.size(-1) + 1) + eye(x.size(-1), {.dtype = x.dtype(), .device = x.device()});
}

/// The same with the columns reversed, which takes pivoting.
Variable pivoting(const Variable& x) { return flip(dominant(x), -1); }

Variable symmetrized(const Variable& x) { return (x + x.transpose(-2, -1)) / 2; }

/// Close to a diagonal of 2, 4, 6 and so on, which keeps the eigenvalues or singular values apart.
Variable graded(const Variable& x) {
  const TensorOptions like_x{.dtype = x.dtype(), .device = x.device()};
  return x / 8 + eye(x.size(-2), x.size(-1), like_x) * arange(2, 2 * x.size(-1) + 1, 2, like_x);
}

// Devices may differ in the signs of vectors.
Variables signless(const QrResult& found) { return {square(found.q), square(found.r)}; }
Variables signless(const EighResult& found) {
  return {found.eigenvalues, square(found.eigenvectors)};
}
Variables signless(const SvdResult& found) { return {square(found.u), found.s, square(found.vh)}; }

constexpr CdistMode by_product = CdistMode::use_mm_for_euclid_dist;
constexpr CdistMode by_differences = CdistMode::donot_use_mm_for_euclid_dist;

const Rows linalg_rows{
    {OP(einsum("ij,kj->ik", {x[0], x[1]})), {real("n k"), real("m k")}},
    {OP(einsum("...ij,...j->...i", {x[0], x[1]})), {real("b n k"), real("1 k")}},
    {OP(einsum("bii,bj->ji", {x[0], x[1]})), {real("b n n"), real("b m")}},
    {OP(einsum("ij,jk,k", {x[0], x[1], x[2]})), {real("n k"), real("k m"), real("m")}},
    {OP(einsum("ij,i->ji", {x[0], x[1]})), {real("n k"), real("n")}},
    {OP(bmm(x[0], x[1])), {real("b n k"), real("b k m")}},
    {OP(bmm(x[0], x[1])), {real("b 3 3"), real("b 3 3")}},
    {OP(dot(x[0], x[1])), {positive("n"), positive("n")}},
    {OP(trace(x[0])), {positive("n m")}},
    {OP(cross(x[0], x[1], 1)), {real("n 3 m"), positive("n 3 1")}},
    {OP(cdist(x[0], x[1], {.compute_mode = by_differences})), {real("b n k"), real("m k")}},
    {OP(cdist(x[0], x[1] + 5, {.compute_mode = by_product})), {real("n k"), real("b m k")}},
    {OP(cdist(x[0], x[1] + 5, {.p = 1})), {real("n 16"), real("m 16")}},
    {OP(cdist(x[0], x[1] + 5, {.p = 3})), {real("n 16"), real("m 16")}},
    {OP(cholesky(symmetrized(dominant(x[0])))), {real("b n n")}},
    {OP(cholesky(symmetrized(dominant(x[0])), {.upper = true})), {real("n n")}},
    {OP(solve(pivoting(x[0]), x[1])), {real("b n n"), real("b n k")}},
    {OP(solve(pivoting(x[0]), x[1])), {real("b n n"), real("b n")}},
    {OP(solve(pivoting(x[0]), x[1], {.left = false})), {real("n n"), real("b k n")}},
    {OP(solve_triangular(dominant(x[0]), x[1], Triangle::lower)), {real("b n n"), real("n k")}},
    {OP(solve_triangular(dominant(x[0]), x[1], Triangle::upper,
                         {.left = false, .unitriangular = true})),
     {real("n n"), real("b k n")}},
    {OP(inv(pivoting(x[0]))), {real("b n n")}},
    {OP(det(pivoting(x[0]))), {real("b n n")}},
    {OP(slogdet(2 * pivoting(x[0])).logabsdet), {real("b n n")}},
    {OP(signless(qr(graded(x[0])))), {real("b 4 3")}},
    {OP(signless(qr(graded(x[0]), {.mode = QrMode::complete}))), {real("b 2 3")}},
    {OP(signless(eigh(symmetrized(graded(x[0]))))), {real("b 3 3")}},
    {OP(eigvalsh(symmetrized(graded(x[0])), {.uplo = Triangle::upper})), {real("b 3 3")}},
    {OP(signless(svd(graded(x[0])))), {real("b 3 3")}},
    {OP(signless(svd(graded(x[0]), {.full_matrices = false}))), {real("b 2 4")}},
    {OP(svdvals(graded(x[0]))), {real("b 4 3")}},
};

}  // namespace
}  // namespace ember::table
