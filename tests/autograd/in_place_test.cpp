#include <utility>

#include "framework/ops/math.hpp"
#include "tests/support/gradients.hpp"

namespace ember::test {
namespace {

TEST_CASE("each update in place is differentiable in both operands") {
  const Variable x = leaf({1, 2});
  const Variable w = leaf({4});
  const auto check = [&](const Numbers& by_x, double by_w, auto update) {
    const Variable y = x.clone();
    update(y);
    CHECK(slope(y, x) == by_x);
    CHECK(slope(y + 0 * w, w) == Numbers{by_w});
  };
  check({1, 1}, 2, [&](V y) { y += w; });
  check({1, 1}, -2, [&](V y) { y -= w; });
  check({4, 4}, 3, [&](V y) { y *= w; });
  check({0.25, 0.25}, -3.0 / 16, [&](V y) { y /= w; });
  check({0, 0}, 2, [&](V y) { y.copy_(w.to(DType::float32)); });
  check({0, 0}, 0, [&](V y) { y.fill_(3); });
  check({1, 0}, 0, [&](V y) { y[1].zero_(); });
  check({0, 1}, 1, [&](V y) { y[0] = w[0]; });
  check({1, 4}, 2, [&](V y) { y.slice(0, 1) *= w; });
  check({2, 4}, 0, [&](V y) { y *= y; });
  check({0, 0}, 0, [&](V y) { y /= y; });
  check({2, 2}, 0, [&](V y) { y += y; });
  check({1, 1}, 0, [&](V y) { y.copy_(y); });
  check({4, 1}, 0, [&](V y) { y *= y[0]; });
  check({1, 1}, 0, [&](V y) { y.slice(0, 1, 1) = w; });
}

TEST_CASE("an overlapping source is read before the write") {
  const Variable x = leaf({1, 2, 3, 4});
  const Variable y = x.clone();
  y.slice(0, 1) = y.slice(0, 0, 3);
  CHECK(numbers(y) == Numbers{1, 1, 2, 3});
  const Variable square = y.view({2, 2});
  square *= square.t();
  CHECK(numbers(y) == Numbers{1, 2, 2, 9});
  CHECK(slope(y, x) == Numbers{6, 2, 6, 0});
  CHECK(slope(derivative(y, x), x) == Numbers{4, 2, 2, 0});
}

TEST_CASE("views made before their base had a history follow it") {
  const Variable x = leaf({1, 2});
  const Variable base = zeros({2, 2}, doubles);
  const Variable column = base.t()[1];
  const Variable repeated = base[0].expand({3, 2});
  base[0] = x;
  base[1] += 10 * x;
  CHECK(slope(column, x) == Numbers{0, 11});
  CHECK(slope(repeated, x) == Numbers{3, 3});
  column *= 2;
  CHECK(slope(repeated, x) == Numbers{3, 6});
  CHECK(slope(base, x) == Numbers{11, 22});
}

TEST_CASE("a base may have an offset, gaps and any order of strides") {
  const Variable x = leaf({1, 2, 3});
  const Variable base = ones({4, 6}, doubles).slice(0, 1).slice(1, 1, 6, 3).t().detach();
  const Variable last = base.select(1, 2);
  base[1] *= x;
  base[0] = base[1].clone() * x;
  CHECK(slope(last, x) == Numbers{0, 0, 7});
  CHECK(slope(base, x) == Numbers{3, 5, 7});
  CHECK(slope(derivative(base, x), x) == Numbers{2, 2, 2});
}

TEST_CASE("a target or a base with several elements at one address is refused") {
  const Variable x = leaf({1, 2});
  const Variable y = x.clone();
  const Variable repeated = y.expand({3, 2});
  CHECK_REFUSED(repeated += 1, "several elements at one address");
  CHECK_REFUSED(repeated.detach()[0] = x, "several elements at one address");
  repeated[1] *= 2;
  CHECK(slope(repeated, x) == Numbers{6, 6});
}

TEST_CASE("a leaf and its views change only under NoGrad") {
  const Variable x = leaf({1, 2});
  const Variable first = x[0];
  CHECK_REFUSED(x += 1, "is a leaf that requires a gradient");
  CHECK_REFUSED(first.fill_(0), "a view of a leaf");
  CHECK(numbers(x) == Numbers{1, 2});
  {
    const NoGrad no_grad;
    first += 2;
  }
  CHECK(x.is_leaf());
  CHECK(slope(first * first, x) == Numbers{6, 0});
}

TEST_CASE("a view made under NoGrad takes a recorded write only once it is alone") {
  const Variable x = leaf({1, 2});
  Variable base = x.clone();
  Variable view;
  {
    const NoGrad no_grad;
    view = base.view({1, 2});
  }
  CHECK_FALSE(view[0].requires_grad());
  CHECK_REFUSED(view += 1, "made under NoGrad");
  CHECK_REFUSED(view[0] = x, "made under NoGrad");
  base = Variable();
  view *= x;
  CHECK(slope(view, x) == Numbers{1, 2});
}

TEST_CASE("a view that is made a leaf is the base of later views") {
  const Variable base = constant({1, 2, 3, 4});
  const Variable x = base.slice(0, 1, 4, 2).requires_grad_();
  const Variable y = x[1] * x[1];
  CHECK(slope(y, x) == Numbers{0, 8});
  CHECK_REFUSED(x[0] = 0, "a view of a leaf");
  base += 1;
  CHECK_REFUSED(slope(y, x), "that mul saved");
}

TEST_CASE("every way to overwrite a saved value names the operation that saved it") {
  const auto check = [](auto overwrite) {
    const Variable x = leaf({1, 2});
    const Variable input = x.clone();
    const Variable result = exp(x);
    const Variable sine = sin(input);
    overwrite(input);
    overwrite(result);
    CHECK_REFUSED(slope(sine, x), "that sin saved has since been changed in place");
    CHECK_REFUSED(slope(result, x), "that exp saved has since been changed in place");
  };
  check([](V y) { y += 1; });
  check([](V y) { y[1] = 0; });
  check([](V y) { y.detach().zero_(); });
  check([](V y) { y.detach().span<double>()[0] = 0; });
  check([](V y) { add(y.detach(), 1, {.out = y.detach()}); });
}

TEST_CASE("a span that is older than the operation cannot spoil what that saved") {
  const Variable x = leaf({1, 2});
  const Variable factor = constant({3, 4});
  const Span<double> elements = factor.span<double>();
  const Variable y = x * factor;
  elements[0] = 100;
  CHECK(slope(y, x) == Numbers{3, 4});
}

TEST_CASE("out refuses to cut a gradient") {
  const Variable x = leaf({1, 2});
  const Variable plain = constant({0, 0});
  CHECK_REFUSED(mul(x, 2, {.out = plain}), "an input requires one");
  CHECK_REFUSED(mul(plain, 2, {.out = x.clone()}), "out records no gradient");
  CHECK_REFUSED(mul(plain[0], 2, {.out = x.clone()[0]}), "out records no gradient");
  CHECK(numbers(plain) == Numbers{0, 0});
}

TEST_CASE("a temporary gives up its buffer only if nothing needs it") {
  const Variable x = leaf({1, 4});
  CHECK(slope((sqrt(x) + 1) * 2, x) == Numbers{1, 0.5});
  CHECK(slope((x + 1) * (x + 2) - 1, x) == Numbers{5, 11});
  CHECK(slope(x.detach().clone() * x, x) == Numbers{1, 4});

  Variable moved = x + 1;
  const Variable view = moved[0];
  const Variable shifted = std::move(moved) + 1;
  CHECK(numbers(view) == Numbers{2});
  CHECK(slope(shifted * view, x) == Numbers{11, 2});

  Variable twice = x + 1;
  const Variable& same = twice;
  CHECK(slope(std::move(twice) + same, x) == Numbers{2, 2});
}

TEST_CASE("sparse operands and targets are updated in place") {
  const Variable s = sparse_vector({1}, {2}).requires_grad_();
  const Variable t = sparse_vector({3, 1}, {5, 1}).requires_grad_();
  const Variable x = leaf({1, 1, 1, 1});
  const Variable total = s.clone();
  total += t;
  total *= 3;
  const Variable y = x.clone();
  y -= total;
  CHECK(numbers(y) == Numbers{1, -8, 1, -14});
  CHECK(slope(y * y, x) == Numbers{2, -16, 2, -28});
  CHECK(slope(y * y, s) == Numbers{0, 48, 0, 0});
  CHECK(slope(y * y, t) == Numbers{0, 48, 0, 84});
  const Variable filled = total.clone();
  filled += x;  // sparse with dense is dense
  CHECK(numbers(filled) == Numbers{1, 10, 1, 16});
  CHECK(slope(filled, x) == Numbers{1, 1, 1, 1});
  CHECK(slope(filled, t) == Numbers{0, 3, 0, 3});
  CHECK_REFUSED(total.copy_(x), "call to_dense");
  total.copy_(t);
  CHECK(slope(total, s) == Numbers{0, 0, 0, 0});
  CHECK(slope(total, t) == Numbers{0, 1, 0, 1});
  total.zero_();
  CHECK(slope(total, t) == Numbers{0, 0, 0, 0});
}

}  // namespace
}  // namespace ember::test
