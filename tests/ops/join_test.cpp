#include "tests/support/checks.hpp"

using namespace ember;
using namespace ember::test;
using doctest::Contains;

namespace {

Numbers extents(const Variables& pieces) {
  Numbers found;
  for (const Variable& piece : pieces) found.push_back(static_cast<double>(piece.size(0)));
  return found;
}

}  // namespace

TEST_CASE("cat promotes, skips Variables of shape [0], and gives each part its gradient") {
  const Variable a = from_values<float>({1, 2}, {2, 1}, {.requires_grad = true});
  const Variable none = zeros({0}, {.dtype = DType::float64, .requires_grad = true});
  const Variable joined = cat({none, a, arange(4).reshape({2, 2}), a}, -1);
  CHECK(joined.dtype() == DType::float64);
  CHECK(numbers(joined) == Numbers{1, 0, 1, 1, 2, 2, 3, 2});

  const Variable upstream = arange(8.0).reshape({2, 4});
  joined.backward(upstream);
  joined.backward(upstream);  // it saves nothing, so needs no retain_graph
  CHECK(numbers(a.grad()) == Numbers{6, 22});
  CHECK(none.grad().shape() == Shape{0});
  CHECK(cat({none, none}, 1).shape() == Shape{0});
}

TEST_CASE("stack adds a dimension") {
  const Variable a = from_values<float>({1, 2}, {2}, {.requires_grad = true});
  const Variable stacked = stack({a, arange(2), a}, -1);
  CHECK(numbers(stacked) == Numbers{1, 0, 1, 2, 1, 2});
  stacked.backward(arange(6.0).reshape({2, 3}));
  CHECK(numbers(a.grad()) == Numbers{2, 8});
  CHECK(numbers(stack({a[1], a[0]})) == Numbers{2, 1});
}

TEST_CASE("cat and stack write into an out that overlaps their inputs") {
  const Variable x = arange(4.0);
  cat({x.slice(0, 2), x.slice(0, 0, 2)}, 0, {.out = x});
  CHECK(numbers(x) == Numbers{2, 3, 0, 1});
  stack(chunk(x, 2), 0, {.out = x.reshape({2, 2}).t()});
  CHECK(numbers(x) == Numbers{2, 0, 3, 1});
  CHECK_THROWS_WITH_AS(cat({ones({4}, {.requires_grad = true})}, 0, {.out = x}),
                       Contains("records no gradient"), Error);
}

TEST_CASE("the sizes of the pieces") {
  CHECK(extents(split(zeros({7}), 3)) == Numbers{3, 3, 1});
  CHECK(extents(split(zeros({7}), INT64_MAX)) == Numbers{7});
  CHECK(extents(split(zeros({7}), {2, 0, 5})) == Numbers{2, 0, 5});
  CHECK(extents(split(zeros({0}), 0)) == Numbers{0});
  CHECK(extents(chunk(zeros({6}), 4)) == Numbers{2, 2, 2});
  CHECK(extents(chunk(zeros({0}), 2)) == Numbers{0, 0});
  CHECK(extents(unbind(zeros({3, 2}), -1)) == Numbers{3, 3});
  CHECK(unbind(zeros({0, 2}, {.requires_grad = true})).empty());
}

TEST_CASE("pieces are views of one node, and stay differentiable when written to") {
  const Variable x = arange(1.0, 5.0).requires_grad_();
  const Variable y = x.clone();
  const Variables pieces = split(y, {1, 2, 1});
  CHECK(pieces[0].state().edge.node == pieces[2].state().edge.node);
  CHECK(numbers(grad(pieces[1].sum(), {x})[0]) == Numbers{0, 1, 1, 0});

  pieces[1] *= 3;
  y *= 2;
  CHECK(numbers(y) == Numbers{2, 12, 18, 8});
  CHECK(numbers(grad(pieces[0].sum() + pieces[1].sum(), {x})[0]) == Numbers{2, 6, 6, 0});
}

TEST_CASE("joins and splits refuse what does not fit") {
  const Variable x = zeros({2, 3});
  CHECK_THROWS_WITH_AS((void)cat({}), Contains("at least one"), Error);
  CHECK_THROWS_WITH_AS((void)cat({x, Variable()}), Contains("undefined"), Error);
  CHECK_THROWS_WITH_AS((void)cat({x, x.t()}), Contains("Variable 1 has shape [3, 2]"), Error);
  CHECK_THROWS_WITH_AS((void)cat({x, x[0]}, 1), Contains("Variable 1 has shape [3]"), Error);
  CHECK_THROWS_WITH_AS((void)cat({x.sum()}), Contains("use stack"), Error);
  CHECK_THROWS_WITH_AS((void)stack({x, x.t()}), Contains("the first has [2, 3]"), Error);
  CHECK_THROWS_WITH_AS((void)stack({x}, 3), Contains("stack"), Error);
  CHECK_THROWS_WITH_AS((void)split(x, {1, 2}), Contains("more than"), Error);
  CHECK_THROWS_WITH_AS((void)split(x, {1, 1}, 1), Contains("less than"), Error);
  CHECK_THROWS_WITH_AS((void)split(x, {3, -1}), Contains("negative"), Error);
  CHECK_THROWS_WITH_AS((void)split(x, 0), Contains("pieces of 0"), Error);
  CHECK_THROWS_WITH_AS((void)chunk(x, 0), Contains("positive"), Error);
  CHECK_THROWS_WITH_AS((void)unbind(x.sum()), Contains("0-d"), Error);
}
