// 16-bit floats are computed in float32 and rounded once: in rules, in sparse forms and into `out`.

#include "tests/support/checks.hpp"

namespace ember::test {
namespace {

using V = const Variable&;

Variable halves(const Numbers& values, DType dtype = DType::float16) {
  return from_values(values).to(dtype);
}

/// The gradient at `x` must be that of float64, to the precision of `x`.
CloseReport has_wide_gradient(const Variable& x, Variable (*function)(V)) {
  const auto gradient = [&](DType dtype) {
    const Variable leaf = x.to(dtype).detach().requires_grad_();
    const Variable y = function(leaf);
    y.backward(full_like(y, 1024));
    return leaf.grad();
  };
  return check_close(gradient(x.dtype()), gradient(DType::float64), {.check_dtype = false});
}

TEST_CASE("a rule does not round a number to 16 bits") {
  const Variable x = halves({1000}, DType::bfloat16);
  CHECK(has_wide_gradient(x, [](V v) { return pow(0.999, v); }));
  CHECK(has_wide_gradient(x, [](V v) { return pow(1.001, v); }));
  CHECK(has_wide_gradient(x, [](V v) { return lerp(v, zeros_like(v), 0.999); }));
}

TEST_CASE("a rule's steps neither overflow nor vanish in float16") {
  CHECK(has_wide_gradient(halves({1e-3, 0}), [](V v) { return vector_norm(v); }));
  CHECK(has_wide_gradient(halves({1e-3, -1e-3}), [](V v) { return stddev(v); }));
  CHECK(has_wide_gradient(halves(Numbers(70000, 0)), [](V v) { return logsumexp(v); }));
  CHECK(has_wide_gradient(halves({300}), [](V v) { return atan2(v, 300); }));
  CHECK(has_wide_gradient(halves({4096}), [](V v) { return rsqrt(v); }));
  CHECK(has_wide_gradient(halves({1000}), [](V v) { return 1 / v; }));
  CHECK(has_wide_gradient(halves({60000}), [](V v) { return log2(v); }));
}

TEST_CASE("a comparison rounds a 0-d tensor as it does a number") {
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    CHECK((halves({0.1}, dtype) == full({}, 0.1)).item<bool>());
    CHECK_FALSE((halves({0.1}, dtype) > full({}, 0.1)).item<bool>());
  }
}

TEST_CASE("a fused rule agrees with its recorded twin at kinks, rounded bounds and infinities") {
  using Function = Variable (*)(V);
  const Function functions[] = {hardswish,
                                hardsigmoid,
                                [](V v) { return hardtanh(v, {-0.1, 0.1}); },
                                [](V v) { return leaky_relu(v); },
                                [](V v) { return elu(v); },
                                [](V v) { return softplus(v, {.threshold = 3}); }};
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32}) {
    const Variable x =
        halves({-INFINITY, -3, -0.1, 0, 0.1, 3, 4, INFINITY, NAN}, dtype).requires_grad_();
    for (const Function function : functions) {
      CHECK(check_close(grad(function(x).sum(), {x})[0],
                        grad(function(x).sum(), {x}, {.create_graph = true})[0],
                        {.equal_nan = true}));
    }
  }
}

TEST_CASE("a reduction into a wider out is not rounded first") {
  CHECK(sum(halves({60000, 60000}), {.out = empty({})}).item<float>() == 120000);
}

TEST_CASE("sparse arithmetic rounds once") {
  CHECK(numbers(to_sparse(halves({1024})) / full({}, 65536.0)) == Numbers{0.015625});
  CHECK(numbers(add(halves({-40000}), to_sparse(halves({40000})), {.alpha = 2})) == Numbers{40000});
  const Variable blocks = halves({6e4, 6e4, -6e4, -6e4}).view({1, 2, 2});
  CHECK(numbers(sum(to_sparse(blocks, 2), {1, 2})) == Numbers{0});
}

TEST_CASE("scale_grad_by_freq rounds once when the gradient is recorded") {
  const Variable table = halves({1}).view({1, 1}).detach().requires_grad_();
  const Variable ids = zeros({70000}, {.dtype = DType::int64});
  const Variable rows = embedding(ids, table, {.scale_grad_by_freq = true});
  CHECK(numbers(grad((rows * 100).sum(), {table}, {.create_graph = true})[0]) == Numbers{100});
}

}  // namespace
}  // namespace ember::test
