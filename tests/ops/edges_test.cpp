// Values at the edges of what operations accept.

#include <cmath>

#include "tests/support/checks.hpp"

namespace ember::test {
namespace {

TEST_CASE("a value that an integer dtype cannot hold is refused") {
  const TensorOptions bytes{.dtype = DType::uint8};
  CHECK_REFUSED(pow(ones({2}, bytes), 256), "256 is outside the range of uint8");
  CHECK_REFUSED(linspace(0, 1000, 3, bytes), "outside the range of uint8");
  CHECK_REFUSED(arange(257, bytes), "outside the range of uint8");
  CHECK(arange(256, bytes)[-1].item<int>() == 255);
  CHECK_REFUSED(argmax(arange(300), {.out = empty({}, bytes)}), "must be int64");
}

TEST_CASE("binary_cross_entropy takes only probabilities") {
  CHECK_REFUSED(binary_cross_entropy(full({1}, 0.9), full({1}, 255.0)), "the target must hold");
  CHECK_REFUSED(binary_cross_entropy(full({1}, NAN), ones({1})), "the input must hold");
}

TEST_CASE("ranges") {
  CHECK(linspace(0, 2, 99, {.dtype = DType::int64})[49].item<int>() == 1);
  CHECK(linspace(9, -9, 40, {.dtype = DType::int64})[13].item<int>() == 3);
  CHECK_REFUSED(arange(4, 5, -2), "do not lead from 4 to 5");
  CHECK_REFUSED(arange(5, 4, 2), "do not lead from 5 to 4");
  CHECK(arange(4, 4, -2).numel() == 0);
}

TEST_CASE("only the infinite input of logsumexp has a NaN gradient") {
  const Variable x = from_values({1.0F, INFINITY, 2.0F}).requires_grad_();
  logsumexp(x).backward();
  CHECK(check_close(x.grad(), from_values({0.0F, NAN, 0.0F}), {.equal_nan = true}));
}

TEST_CASE("anomaly mode sees a NaN that is assigned through a mask") {
  const Variable x = ones({3});
  const DetectAnomaly detecting;
  CHECK_REFUSED(x[x > 0] = NAN, "holds a NaN");
}

TEST_CASE("an assignment drops leading extents of 1") {
  const Variable x = zeros({3, 2});
  x[0] = ones({1, 2});
  x[ints({2})] = full({1, 1, 1, 2}, 2);
  CHECK(numbers(x) == Numbers{1, 1, 0, 0, 2, 2});
  CHECK_REFUSED(x[0] = ones({2, 2}), "does not fit");
}

TEST_CASE("sparse zeros and counts") {
  const Variable like = zeros_like(sparse_zeros({1LL << 40, 2}, {.sparse_dim = 1}));
  CHECK((like.is_sparse() && like.sparse_dim() == 1 && like.nnz() == 0));
  CHECK(vector_norm(to_sparse(from_values({NAN, 3.0F, 0.0F})), {.ord = 0}).item<float>() == 2);
}

TEST_CASE("an id that loses a max bag has no gradient, even where it is infinite") {
  const Variable scales = ones({2}, {.requires_grad = true});
  embedding_bag(ints({0, 1}), from_values({1.0F, -INFINITY}, {2, 1}), ints({0}),
                {.mode = BagMode::max, .per_sample_weights = scales})
      .sum()
      .backward();
  CHECK(numbers(scales.grad()) == Numbers{1, 0});
}

TEST_CASE("max_norm leaves the rows that it has scaled alone") {
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    const Variable table = (randn({500, 16}) * 100).to(dtype);
    const Numbers first = numbers(embedding(arange(500), table, {.max_norm = 1}));
    const Variable x = ones({16}, {.dtype = dtype, .requires_grad = true});
    const Variable loss = matmul(table, x).sum();
    CHECK(numbers(embedding(arange(500), table, {.max_norm = 1})) == first);
    CHECK_NOTHROW(loss.backward());
  }
}

TEST_CASE("linear interpolation copies an axis whose extent stays") {
  const Variable x = arange(5.0).view({1, 1, 5});
  CHECK(numbers(interpolate(x, {.scale_factor = 1.1, .mode = Interpolation::linear})) ==
        numbers(x));
}

TEST_CASE("pooling does not visit the windows of a huge empty input") {
  CHECK(max_pool1d(zeros({0, 1, 1LL << 40}), 1, {.dilation = 1LL << 41}).numel() == 0);
}

}  // namespace
}  // namespace ember::test
