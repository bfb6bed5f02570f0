#include "tests/conformance/operations.hpp"

namespace conformance {
namespace {

using namespace ember;
using namespace ember::linalg;

// A vector is unique only up to its sign, so each is turned to start with a positive element.

Variable first_signs(const Variable& vectors, std::int64_t dim) {
  return sign(slice(vectors.detach(), dim, 0, 1));
}

Variable turned(const Variable& vectors, std::int64_t dim) {
  return vectors * first_signs(vectors, dim);
}

Variables turned_qr(Arguments& a) {
  const QrMode mode = a.choice<QrMode>(
      "mode", {{"reduced", QrMode::reduced}, {"complete", QrMode::complete}, {"r", QrMode::r}});
  const auto [q, r] = qr(a["input"], {.mode = mode});
  if (mode == QrMode::r) return {q, abs(r)};
  return {turned(q, -2), r * first_signs(q, -2).transpose(-2, -1)};
}

EighOptions triangle_read(Arguments& a) {
  return {a.choice<Triangle>("UPLO", {{"L", Triangle::lower}, {"U", Triangle::upper}})};
}

Variables turned_eigh(Arguments& a) {
  const auto [values, vectors] = eigh(a["input"], triangle_read(a));
  return {values, turned(vectors, -2)};
}

Variables turned_svd(Arguments& a) {
  const auto [u, s, vh] = svd(a["input"], {.full_matrices = a.get("full_matrices", true)});
  return {turned(u, -2), s, turned(vh, -1)};
}

Variables sign_and_logarithm(const SlogdetResult& found) { return {found.sign, found.logabsdet}; }

CdistOptions distance_options(Arguments& a) {
  using enum CdistMode;
  return {.p = a.get("p", 2.0),
          .compute_mode = a.choice<CdistMode>(
              "compute_mode",
              {{"use_mm_for_euclid_dist_if_necessary", use_mm_for_euclid_dist_if_necessary},
               {"use_mm_for_euclid_dist", use_mm_for_euclid_dist},
               {"donot_use_mm_for_euclid_dist", donot_use_mm_for_euclid_dist}})};
}

Variable einsum_of(Arguments& a) {
  const auto equation = a.get<std::string>("equation");
  return einsum(equation, a.get<Variables>("operands"));
}

// clang-format off
const Family vector_products(Family::with_out, {
  OPERATION("bmm", bmm(a["input"], a["other"], {.out = a.out()})),
  OPERATION("dot", dot(a["input"], a["other"], {.out = a.out()})),
  OPERATION("cross", cross(a["input"], a["other"], a.get<std::int64_t>("dim", -1), {.out = a.out()})),
});

const Family linear_algebra(Family::without_out, {
  OPERATION("einsum", einsum_of(a)),
  OPERATION("trace", trace(a["input"])),
  OPERATION("cdist", cdist(a["input"], a["other"], distance_options(a))),
  OPERATION("cholesky", cholesky(a["input"], {.upper = a.get("upper", false)})),
  OPERATION("solve", solve(a["input"], a["other"], {.left = a.get("left", true)})),
  OPERATION("solve_triangular", solve_triangular(a["input"], a["other"], a.get<bool>("upper") ? Triangle::upper : Triangle::lower,
                                                 {.left = a.get("left", true), .unitriangular = a.get("unitriangular", false)})),
  OPERATION("inv", inv(a["input"])),
  OPERATION("det", det(a["input"])),
  OPERATION("slogdet", sign_and_logarithm(slogdet(a["input"]))),
  OPERATION("qr", turned_qr(a)),
  OPERATION("eigh", turned_eigh(a)),
  OPERATION("eigvalsh", eigvalsh(a["input"], triangle_read(a))),
  OPERATION("svd", turned_svd(a)),
  OPERATION("svdvals", svdvals(a["input"])),
});
// clang-format on

}  // namespace
}  // namespace conformance
