// What the table of operations and the conformance cases leave open about linear algebra.

#include <cmath>

#include "framework/ops/linalg/contraction_order.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/settings.hpp"

namespace ember::test {
namespace {

constexpr TensorOptions in_float64{.dtype = DType::float64};
constexpr CloseOptions to_ten_places{.rtol = 0, .atol = 1e-10};

Variable square_leaf(const Numbers& elements) {
  const auto n = static_cast<std::int64_t>(std::sqrt(elements.size()));
  return from_values(elements, {n, n}, {.requires_grad = true});
}

Variable gradient_of_sum(const Variable& y, const Variable& x) { return grad({sum(y)}, {x})[0]; }

TEST_CASE("linalg: an error names the first matrix at fault") {
  const Variable a = eye(2).repeat({2, 3, 1, 1});
  a[1][1] = 1;
  a[1][2] = 1;
  CHECK_REFUSED(linalg::inv(a), "inv: the matrix at [1, 1] of the batch is singular");
  CHECK_REFUSED(linalg::solve(a, ones({2})),
                "solve: the matrix at [1, 1] of the batch is singular");
  CHECK_REFUSED(linalg::cholesky(a), "at [1, 1] of the batch is not positive definite");
  CHECK_REFUSED(linalg::cholesky(-eye(2)), "cholesky: the matrix is not positive definite");

  a[0][2][1][0] = NAN;
  CHECK_REFUSED(linalg::cholesky(a), "at [0, 2] of the batch is not positive definite");
  CHECK_REFUSED(linalg::eigh(a), "eigh: the matrix at [0, 2] of the batch holds NaN");
  CHECK_REFUSED(linalg::svdvals(a), "svdvals: the matrix at [0, 2] of the batch holds NaN");
}

TEST_CASE("linalg: the triangle that is not read may hold NaN") {
  const Variable a = square_leaf({4, NAN, 0, 1}).detach();
  CHECK(numbers(linalg::cholesky(a)) == Numbers{2, 0, 0, 1});
  CHECK(numbers(linalg::eigvalsh(a)) == Numbers{1, 4});
  CHECK(numbers(linalg::solve_triangular(a, ones({2, 1}, in_float64), linalg::Triangle::lower)) ==
        Numbers{0.25, 1});
}

TEST_CASE("linalg: the gradient of a singular matrix's determinant is its cofactors") {
  const std::vector<std::pair<Numbers, Numbers>> matrices_and_cofactors = {
      {{0}, {1}},
      {{1, 2, 2, 4}, {4, -2, -2, 1}},
      {{0, 1, 0, 0}, {0, 0, -1, 0}},
      {{0, 0, 0, 0}, {0, 0, 0, 0}},
      {{1, 2, 3, 4, 5, 6, 7, 8, 9}, {-3, 6, -3, 6, -12, 6, -3, 6, -3}},
      {{1, 0, 0, 0, 0, 0, 0, 0, 0}, {0, 0, 0, 0, 0, 0, 0, 0, 0}},
      {{1, 0, 0, 0, 1, 0, 0, 0, 1}, {1, 0, 0, 0, 1, 0, 0, 0, 1}}};
  for (const auto& [elements, cofactors] : matrices_and_cofactors) {
    const Variable a = square_leaf(elements);
    INFO(a);
    CHECK(check_close(gradient_of_sum(linalg::det(a), a), square_leaf(cofactors), to_ten_places));
    if (a.size(0) < 2) continue;
    const auto determinant = [](const Variables& x) { return Variables{linalg::det(x[0])}; };
    CHECK(gradgradcheck(determinant, Variables{a}));
  }
}

TEST_CASE("linalg: a singular matrix or a NaN leaves the rest of a batch its gradient") {
  const Variable a = from_values<double>({1, 2, 2, 4, NAN, 0, 0, 1, 1, 2, 3, 4}, {3, 2, 2},
                                         {.requires_grad = true});
  const Variable gradient = gradient_of_sum(linalg::det(a), a);
  CHECK(check_close(gradient[0], square_leaf({4, -2, -2, 1}), to_ten_places));
  CHECK(any(isnan(gradient[1])).item<bool>());
  CHECK(check_close(gradient[2], square_leaf({4, -3, -2, 1}), to_ten_places));
}

TEST_CASE("linalg: repeated and zero values have gradients while their vectors go unused") {
  const Variable a = eye(3, in_float64).requires_grad_();
  CHECK(check_close(gradient_of_sum(linalg::eigh(a).eigenvalues, a), a, to_ten_places));
  CHECK(check_close(gradient_of_sum(linalg::svd(a).s, a), a, to_ten_places));
  const Variable tall = zeros({3, 2}, in_float64).requires_grad_();
  CHECK(check_close(gradient_of_sum(square(linalg::svd(tall).s), tall), tall, to_ten_places));
}

TEST_CASE("linalg: full factors are orthogonal, and multiply to the matrix") {
  manual_seed(0);
  for (const auto& [m, n] : {std::pair(150, 90), std::pair(90, 150), std::pair(3, 0)}) {
    const Variable a = randn({2, m, n}, {.dtype = DType::float64});
    const auto [q, r] = linalg::qr(a, {.mode = linalg::QrMode::complete});
    const auto [u, s, vh] = linalg::svd(a);
    const std::int64_t k = s.size(-1);
    CHECK(check_close(matmul(q, r), a, to_ten_places));
    CHECK(check_close(einsum("bik,bk,bkj->bij", {narrow(u, 2, 0, k), s, narrow(vh, 1, 0, k)}), a,
                      to_ten_places));
    for (const Variable& x : {q, u, vh}) {
      CHECK(check_close(matmul(x.transpose(1, 2), x), eye(x.size(1), in_float64).expand(x.shape()),
                        to_ten_places));
    }
  }
}

TEST_CASE("linalg: qr has no gradient without a Q that is unique") {
  const Variable a = eye(3, 2).requires_grad_();
  for (const linalg::QrMode mode : {linalg::QrMode::r, linalg::QrMode::complete})
    CHECK_REFUSED(gradient_of_sum(linalg::qr(a, {.mode = mode}).r, a), "needs QrMode::reduced");
}

TEST_CASE("linalg: many right-hand sides are solved alike on any number of threads") {
  const RestoreSettings restore;
  manual_seed(0);
  const Variable a = randn({2, 40, 40}, {.dtype = DType::float64}) + 20 * eye(40, in_float64);
  const Variable b = randn({2, 40, 700}, {.dtype = DType::float64});
  set_num_threads(1);
  const Variable x = linalg::solve(a, b);
  CHECK(check_close(matmul(a, x), b, to_ten_places));
  set_num_threads(3);
  CHECK(numbers(linalg::solve(a, b)) == numbers(x));
}

TEST_CASE("linalg: a replay refuses a matrix that has become singular") {
  const auto invert = compile([](const Variables& x) { return linalg::inv(x[0]); });
  for (int call = 0; call < 5; ++call)
    CHECK(numbers(invert({2 * eye(2)})) == Numbers{0.5, 0, 0, 0.5});
  CHECK(invert.stats().replays > 0);
  CHECK_REFUSED(invert({ones({2, 2})}), "is singular");
}

TEST_CASE("cdist by blocks of rows agrees with the product") {
  manual_seed(0);
  const Variable a = randn({70, 64}, {.dtype = DType::float64}).requires_grad_();
  const Variable b = randn({600, 64}, {.dtype = DType::float64}).requires_grad_();
  const Variable weights = randn({70, 600}, {.dtype = DType::float64});
  const auto results = [&](CdistMode mode) {
    const Variable distances = cdist(a, b, {.compute_mode = mode});
    const Variables gradients = grad({sum(distances * weights)}, {a, b});
    return cat({flatten(distances), flatten(gradients[0]), flatten(gradients[1])});
  };
  CHECK(check_close(results(CdistMode::donot_use_mm_for_euclid_dist),
                    results(CdistMode::use_mm_for_euclid_dist), to_ten_places));
}

TEST_CASE("einsum takes the order with the fewest multiplications") {
  using Order = std::vector<std::pair<int, int>>;
  const auto of_chain = [](const detail::LabelExtents& extents, int matrices) {
    std::vector<detail::LabelSet> operands(matrices);
    for (int i = 0; i < matrices; ++i) operands[i] = 3U << i;
    return detail::contraction_order(operands, 1U | (1U << matrices), extents);
  };
  CHECK(of_chain({1, 100, 100, 100}, 3) == Order{{0, 1}, {3, 2}});
  CHECK(of_chain({100, 100, 100, 1}, 3) == Order{{1, 2}, {0, 3}});
  CHECK(of_chain({100, 100, 1, 100, 100}, 4) == Order{{0, 1}, {2, 3}, {4, 5}});
}

TEST_CASE("einsum of many operands forms no outer product that it can avoid") {
  // From the left, the first product would have 2^40 elements.
  const Variable long_one = ones({1 << 20}, in_float64);
  const Variable result = einsum("a,b,c,d,e,a,b,c,d,e", Variables(10, long_one));
  CHECK(result.item<double>() == 0x1p100);
}

TEST_CASE("einsum says what is wrong with an equation") {
  const Variable a = ones({2, 3});
  CHECK_REFUSED(einsum("ij,jk", {a}), "einsum: \"ij,jk\" has subscripts for 2 operands, but got 1");
  CHECK_REFUSED(einsum("i", {a}), "\"i\" do not fit operand 0, of shape [2, 3]");
  CHECK_REFUSED(einsum("ij,jk", {a, a}), "subscript j has extent 2 in operand 1");
  CHECK_REFUSED(einsum("ij->k", {a}), "has subscript k, which no operand has");
  CHECK_REFUSED(einsum("i2", {a}), "expected letters");
  CHECK_REFUSED(einsum("", {}), "but got 0");
}

}  // namespace
}  // namespace ember::test
