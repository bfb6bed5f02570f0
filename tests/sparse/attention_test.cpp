// Softmax over stored entries, and the products that have a sparse result.

#include <cmath>
#include <cstdint>

#include "tests/support/checks.hpp"

using namespace ember;
using namespace ember::test;

namespace {

constexpr std::int64_t vast = std::int64_t{1} << 40;

/// Stores (0, 0), (0, last) and (last, 0).
Variable three_corners(std::int64_t extent, const Variable& stored) {
  const std::int64_t last = extent - 1;
  return sparse_coo(from_values<std::int64_t>({0, 0, last, 0, last, 0}, {2, 3}), stored,
                    {extent, extent});
}

}  // namespace

TEST_CASE("softmax and products of sparse matrices cost only what is stored") {
  const Variable stored = from_values<double>({2, 2, 3}).requires_grad_();
  const Variable x = three_corners(vast, stored);
  CHECK(numbers(values(softmax(x, 1))) == Numbers{0.5, 0.5, 1});
  CHECK(check_close(exp(values(log_softmax(x, 0))), values(softmax(x, 0))));

  const Variable squared = matmul(x, x);
  CHECK(squared.shape() == Shape{vast, vast});
  CHECK(numbers(values(squared)) == Numbers{10, 4, 6, 6});
  sum(squared).backward();
  CHECK(numbers(stored.grad()) == Numbers{9, 8, 6});
}

TEST_CASE("a sampled product never makes the whole one") {
  constexpr std::int64_t extent = 1 << 19;
  const Variable column = arange(extent, {.dtype = DType::float64}).unsqueeze(1).requires_grad_();
  const Variable pattern = three_corners(extent, from_values<double>({1, 0, 2}));
  const Variable result = sampled_addmm(pattern, column, ones_like(column).t(), {.beta = 3});
  CHECK(numbers(values(result)) == Numbers{3, 0, extent + 5});
  sum(result).backward();
  CHECK(column.grad()[0].item<double>() == 2);
  CHECK(sum(column.grad()).item<double>() == 3);
}

TEST_CASE("a stored zero takes part in softmax and in a product's pattern") {
  const Variable x = three_corners(3, zeros({3}));
  CHECK(numbers(values(softmax(x, 1))) == Numbers{0.5, 0.5, 1});
  CHECK(matmul(x, x).nnz() == 4);
}

TEST_CASE("refusals of sparse softmax and of products with a sparse result") {
  const Variable x = three_corners(3, ones({3}));
  const Variable full_matrix = ones({3, 3});
  CHECK_REFUSED(softmax(x, 2), "softmax");
  CHECK_REFUSED(log_softmax(x, 0, {.out = full_matrix}), "log_softmax: a sparse result");
  CHECK_REFUSED(matmul(x, x, {.out = full_matrix}), "matmul: a sparse result");
  CHECK_REFUSED(matmul(sum(x, 0), x), "a sparse operand must be a matrix");
  CHECK_REFUSED(sampled_addmm(full_matrix, full_matrix, full_matrix), "must be sparse");
  CHECK_REFUSED(sampled_addmm(x, x, full_matrix), "to_dense");
  CHECK_REFUSED(sampled_addmm(x, ones({3, 2}), full_matrix), "expected mat1");
  CHECK_REFUSED(sampled_addmm(x, ones({2, 3}), full_matrix), "the product's shape");
  CHECK_REFUSED(sampled_addmm(x.to(DType::float64), full_matrix, full_matrix), "float64");
}

TEST_CASE("a sparse softmax and its gradient suit shapes far larger than what is stored") {
  for (const std::int64_t extent :
       {std::int64_t{3}, std::int64_t{1} << 20, std::int64_t{1} << 40}) {
    const Variable places = from_values<std::int64_t>({0, 2, 2, 1, 0, 2}).reshape({2, 3});
    const Variable scores = zeros({3}, {.requires_grad = true});
    const Variable shares = softmax(sparse_coo(places, scores, {extent, extent}), 1);
    CHECK(numbers(values(shares)) == Numbers{1, 0.5, 0.5});
    const Variable other = from_values<std::int64_t>({1, 2, 1, 2}).reshape({2, 2});
    shares.backward(coalesce(sparse_coo(other, full({2}, 4.0), {extent, extent})));
    CHECK(numbers(scores.grad()) == Numbers{0, -1, 1});
  }
}
