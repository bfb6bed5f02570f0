#include <cmath>
#include <limits>
#include <stdexcept>

#include "framework/ops/math.hpp"
#include "tests/support/gradients.hpp"

namespace ember::test {
namespace {

TEST_CASE("backward starts from the upstream gradient, and leaves it alone") {
  const Variable x = leaf({1, 2});
  const Variable upstream = constant({10, 100});
  (x + x).backward(upstream);
  x.backward(upstream);
  (x * x).backward(upstream.to(DType::float32));
  CHECK(numbers(x.grad()) == Numbers{50, 700});
  CHECK(numbers(upstream) == Numbers{10, 100});

  x.set_grad({});
  const Variable y = 2 * x;
  backward({y, y.sum(), y * y}, {upstream, {}, constant({1, 1})});
  CHECK(numbers(x.grad()) == Numbers{30, 218});

  CHECK_REFUSED(y.backward(), "needs an upstream gradient");
  CHECK_REFUSED(y.backward(constant({1})), "the upstream gradient has shape");
  CHECK_REFUSED(y.backward(arange(2)), "gave a gradient that is int64");
  CHECK_REFUSED(backward({y, y}, {upstream}), "1 upstream gradients for 2 outputs");
  CHECK_REFUSED(upstream.sum().backward(), "does not require a gradient");
}

TEST_CASE("gradients that are handed out share nothing") {
  const Variable a = leaf({1, 2});
  const Variable b = leaf({3, 4});
  const Variable upstream = constant({1, 1});
  (a + b).backward(upstream);
  Variables all = grad(a + b, {a, b, a}, {.grad_outputs = {upstream}});
  all.push_back(grad(a.sum(), {a})[0]);
  all.insert(all.end(), {a.grad(), b.grad(), upstream});
  for (V gradient : all) gradient *= 2;
  for (V gradient : all) CHECK(numbers(gradient) == Numbers{2, 2});

  const Variable earlier = a.grad();
  a.sum().backward();
  CHECK(numbers(earlier) == Numbers{2, 2});
  CHECK(numbers(a.grad()) == Numbers{3, 3});
}

TEST_CASE("grad gives what is asked for, and changes no grad()") {
  const Variable x = leaf({1, 2});
  const Variable unused = leaf({5});
  const Variable middle = x * x;
  const Variable y = (middle * x).sum();
  const Variables found = grad(y, {middle, x, y}, {.retain_graph = true});
  CHECK(numbers(found[0]) == Numbers{1, 2});
  CHECK(numbers(found[1]) == Numbers{3, 12});
  CHECK(numbers(found[2]) == Numbers{1});
  CHECK_FALSE(found[1].requires_grad());
  CHECK_FALSE(x.grad().defined());

  CHECK_REFUSED((void)grad(y, {unused}), "do not depend on input 0");
  CHECK_REFUSED((void)grad(y, {x, constant({1})}), "input 1");
  CHECK_FALSE(grad(y, {unused}, {.allow_unused = true})[0].defined());
  CHECK(numbers(grad(y, {unused}, {.materialize_grads = true})[0]) == Numbers{0});

  // This frees the part of the graph that it runs, and no other.
  CHECK(numbers(grad(y, {middle})[0]) == Numbers{1, 2});
  CHECK(slope(middle, x) == Numbers{2, 4});
  CHECK_REFUSED(y.backward(), "the values that mul saved were freed");
}

TEST_CASE("derivatives of any order") {
  const Variable x = leaf({2});
  Variable y = x * x * x * x * x * x;
  for (const double expected : {192, 480, 960, 1440, 1440, 720}) {
    y = derivative(y, x);
    CHECK(y.item<double>() == expected);
  }
  y = exp(2 * x[0]);
  for (int order = 1; order <= 5; ++order) {
    y = derivative(y, x);
    CHECK(y.item<double>() == doctest::Approx(std::exp(4) * (1 << order)).epsilon(1e-13));
  }
}

TEST_CASE("create_graph records accumulation and the upstream gradient") {
  const Variable x = leaf({1, 2});
  const Variable upstream = leaf({3, 4});
  const Variable y = x * x;
  y.backward(upstream, {.create_graph = true});
  y.backward(x, {.create_graph = true});
  CHECK(numbers(x.grad()) == Numbers{8, 24});
  CHECK(slope(x.grad(), x) == Numbers{10, 16});
  CHECK(slope(x.grad(), upstream) == Numbers{2, 4});
  y.backward(upstream);
  CHECK_FALSE(x.grad().requires_grad());
}

TEST_CASE("detach shares elements, and clone shares history") {
  const Variable x = leaf({1, 2});
  CHECK(slope(x.detach() * x.clone(), x) == Numbers{1, 2});
  x.clone().zero_();
  x.detach()[0] = 7;
  CHECK(numbers(x) == Numbers{7, 2});
}

TEST_CASE("NoGrad and EnableGrad nest") {
  const Variable x = leaf({1});
  const Variable y = x * x * x;
  {
    const NoGrad off;
    CHECK_FALSE((x * x).requires_grad());
    {
      const EnableGrad on;
      CHECK((x * x).requires_grad());
    }
    CHECK(grad(y, {x}, {.create_graph = true})[0].requires_grad());
    CHECK_FALSE(is_grad_enabled());
  }
  CHECK(is_grad_enabled());
}

TEST_CASE("retain_grad follows a Variable through an update in place") {
  const Variable x = leaf({1, 2});
  const Variable y = 2 * x;
  const Variable plain = 2 * x;
  y.retain_grad();
  y.retain_grad();
  y *= 3;
  (y * 5 + plain).sum().backward({.retain_graph = true});
  y.sum().backward();
  CHECK(numbers(y.grad()) == Numbers{6, 6});
  CHECK(numbers(x.grad()) == Numbers{38, 38});
  CHECK_FALSE(plain.grad().defined());
  CHECK_REFUSED(constant({1}).retain_grad(), "does not require a gradient");
}

TEST_CASE("set_grad replaces the gradient, and backward does not write to the caller's") {
  const Variable x = leaf({1, 2});
  const Variable given = constant({10, 20});
  x.set_grad(given);
  x.sum().backward();
  CHECK(numbers(x.grad()) == Numbers{11, 21});
  CHECK(numbers(given) == Numbers{10, 20});
  CHECK_REFUSED(x.set_grad(constant({1})), "set_grad: expected");
  CHECK_REFUSED(x.set_grad(ones({2})), "set_grad: expected");
  CHECK_REFUSED(x.set_grad(x), "its own gradient");
  x.set_grad({});
  CHECK_FALSE(x.grad().defined());
}

TEST_CASE("a frozen leaf collects nothing, even from an older graph") {
  const Variable x = leaf({1, 2});
  const Variable w = leaf({3, 4});
  const Variable first = x[0];
  const Variable y = (x * w).sum();
  x.requires_grad_(false);
  CHECK_FALSE(first.requires_grad());
  y.backward();
  CHECK_FALSE(x.grad().defined());
  CHECK(numbers(w.grad()) == Numbers{1, 2});
  x.requires_grad_();
  CHECK(slope(first, x) == Numbers{1, 0});
  CHECK_REFUSED(y.requires_grad_(false), "only a leaf can be frozen");
  CHECK_REFUSED(arange(2).requires_grad_(), "only float Variables");
}

TEST_CASE("hooks see the complete gradient, in order, and may replace or keep it") {
  const Variable x = leaf({1, 2});
  const Variable y = x + 1;
  Variable kept;
  y.register_hook([&](V g) { kept = g; });
  HookHandle doubling = y.register_hook([](V g) { return 2 * g; });
  y.register_hook([](V g) { return g + 1; });
  y.retain_grad();
  const Variable loss = (y + 2 * y + x).sum();
  CHECK(slope(loss, y) == Numbers{7, 7});
  loss.backward({.retain_graph = true});
  CHECK(numbers(y.grad()) == Numbers{7, 7});
  CHECK(numbers(x.grad()) == Numbers{8, 8});
  doubling.remove();
  doubling.remove();
  CHECK(slope(loss, x) == Numbers{5, 5});
  CHECK(numbers(kept) == Numbers{3, 3});
}

TEST_CASE("a hook keeps its state, and may remove itself") {
  const Variable x = leaf({1});
  x.register_hook([calls = 0](V g) mutable { return g * ++calls; });
  HookHandle once;
  once = x.register_hook([&](V g) {
    once.remove();
    return 10 * g;
  });
  for (const double expected : {10, 2, 3}) CHECK(slope(x, x) == Numbers{expected});
}

TEST_CASE("a hook may neither write to its gradient nor reshape it") {
  const auto run = [](auto hook) {
    const Variable x = leaf({1, 2});
    x.register_hook(hook);
    (2 * x).sum().backward();
  };
  CHECK_REFUSED(run([](V g) { g *= 2; }), "changed its gradient in place");
  CHECK_REFUSED(run([](V g) { return g.sum(); }), "a hook replaced a gradient of shape");
}

TEST_CASE("an after-accumulation hook runs once a pass, and may step its leaf") {
  const Variable x = leaf({1, 2});
  int calls = 0;
  x.register_post_accumulate_grad_hook([&](V parameter) {
    ++calls;
    parameter -= parameter.grad();
    parameter.set_grad({});
  });
  CHECK(slope(x * x, x) == Numbers{2, 4});
  (x * x + x).sum().backward();
  CHECK(calls == 1);
  CHECK(numbers(x) == Numbers{-2, -3});
  CHECK_FALSE(x.grad().defined());
  CHECK_REFUSED((x + 1).register_post_accumulate_grad_hook([](V) {}), "no leaf");
}

TEST_CASE("a hook may run backward itself, into the same leaf") {
  const Variable x = leaf({3});
  const Variable y = 2 * x;
  y.register_hook([&](V g) {
    const EnableGrad recording;
    (x * x).backward(g);
  });
  (5 * y + x).backward();
  CHECK(numbers(x.grad()) == Numbers{41});
}

TEST_CASE("an exception inside backward leaves the engine and the modes usable") {
  const Variable x = leaf({1, 2});
  const Variable y = x * x;
  HookHandle failing = y.register_hook([](V) { throw std::logic_error("from a hook"); });
  const Variable loss = (y * y).sum();
  CHECK_THROWS_AS(loss.backward({.retain_graph = true}), std::logic_error);
  CHECK(is_grad_enabled());
  failing.remove();
  loss.backward();
  CHECK(numbers(x.grad()) == Numbers{4, 32});
}

TEST_CASE("anomaly mode names the first operation that makes a NaN") {
  const Variable x = leaf({0, 1});
  const double infinity = std::numeric_limits<double>::infinity();
  const Variable unwritten = log(constant({-1, -1}));
  const DetectAnomaly detecting;
  CHECK_REFUSED((void)exp(log(x - 1) + 1), "the result of log");
  CHECK_REFUSED((void)sqrt(constant({-1})), "the result of sqrt");
  CHECK_REFUSED(x.clone().copy_(unwritten), "the result of copy_");
  CHECK_REFUSED((sqrt(x + 0) * 0).sum().backward(), "the gradient that sqrt gives");
  CHECK_REFUSED(backward({x + 1, x - 1}, {constant({infinity, 0}), constant({-infinity, 0})}),
                "the gradient that add gives");

  unwritten[0] = x[1];
  CHECK(slope(unwritten[0] * 3, x) == Numbers{0, 3});
  const DetectAnomaly off(false);
  CHECK(std::isnan(slope(sqrt(x) * 0, x)[0]));
}

TEST_CASE("anomaly mode sees a NaN that arises in a leaf") {
  const DetectAnomaly detecting;
  const Variable huge = constant({1, INFINITY});
  for (const bool is_sparse : {false, true}) {
    const Variable x = leaf({1, 1});
    x.backward(is_sparse ? to_sparse(huge) : huge);
    CHECK_REFUSED(x.backward(is_sparse ? to_sparse(-huge) : -huge),
                  "anomaly: accumulating into the gradient of a leaf, of shape [2]");
  }
}

}  // namespace
}  // namespace ember::test
