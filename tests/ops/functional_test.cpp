#include "tests/support/checks.hpp"

using namespace ember;
using namespace ember::test;
using doctest::Contains;

namespace {

/// (a0 a1, a1^2, 3 a0)
Variable curve(const Variable& a) { return stack({a[0] * a[1], a[1] * a[1], 3 * a[0]}); }

/// a0^2 a1^3
Variable height(const Variable& a) { return a[0] * a[0] * a[1] * a[1] * a[1]; }

/// The second output ignores the second input, and the last two are constants.
Variables several(const Variables& in) {
  return {in[0] * in[1], square(in[0]).sum(), ones({1}), argmax(in[0])};
}

}  // namespace

TEST_CASE("derivatives of a function of one Variable, in either grad mode") {
  for (const bool recording : {true, false}) {
    const Variable a = from_values<double>({2, 5}).requires_grad_();
    const Variable v = from_values<double>({1, 10});
    const EnableGrad mode(recording);

    const Variable matrix = jacobian(curve, a);
    CHECK(matrix.shape() == Shape{3, 2});
    CHECK(numbers(matrix) == Numbers{5, 2, 0, 10, 3, 0});
    CHECK(numbers(hessian(height, a)) == Numbers{250, 300, 300, 120});
    CHECK(numbers(jvp(curve, a, v).product) == Numbers{25, 100, 3});
    CHECK(numbers(hvp(height, a, v).product) == Numbers{3250, 1500});
    CHECK(numbers(vjp(height, a).product) == Numbers{500, 300});
    const auto [output, product] = vjp(curve, a, from_values<double>({1, 10, 100}));
    CHECK(numbers(output) == Numbers{10, 25, 6});
    CHECK(numbers(product) == Numbers{305, 102});

    CHECK(!(matrix.requires_grad() || output.requires_grad() || product.requires_grad()));
    CHECK(!a.grad().defined());
    CHECK(is_grad_enabled() == recording);
  }
}

TEST_CASE("derivatives with several inputs and outputs are zeros where they do not meet") {
  const Variable a = from_values<double>({2, 5});
  const Variable b = from_values<double>({7}, {});
  const auto blocks = jacobian(several, {a, b});
  CHECK(numbers(blocks[0][0]) == Numbers{7, 0, 0, 7});
  CHECK(numbers(blocks[0][1]) == Numbers{2, 5});
  CHECK(numbers(blocks[1][0]) == Numbers{4, 10});
  CHECK(numbers(blocks[1][1]) == Numbers{0});
  CHECK(blocks[2][0].shape() == Shape{1, 2});
  CHECK(numbers(blocks[3][0]) == Numbers{0, 0});

  const Variables pushed = jvp(several, {a, b}, {ones({2}), {}}).product;
  CHECK(numbers(pushed[0]) == Numbers{9, 12});
  CHECK(numbers(pushed[1]) == Numbers{14});
  CHECK(numbers(pushed[2]) == Numbers{0});
  CHECK(numbers(vjp(several, {a, b}, {a, {}, {}, {}}).product[0]) == Numbers{18, 45});

  const auto bilinear = [](const Variables& in) { return (in[0] * in[1]).sum(); };
  const auto second = hessian(bilinear, {a, b});
  CHECK(numbers(second[0][0]) == Numbers{0, 0, 0, 0});
  CHECK(numbers(second[1][0]) == Numbers{1, 1});
  CHECK(numbers(hvp(bilinear, {a, b}, {a, b}).product[0]) == Numbers{7, 7});

  const auto total = [](const Variable& x) { return x.sum(); };
  CHECK(numbers(hvp(total, a, a).product) == Numbers{0, 0});
  CHECK(jacobian(total, zeros({0, 2})).shape() == Shape{0, 2});
}

TEST_CASE("derivatives of functions stay on the tape with create_graph") {
  const Variable a = from_values<double>({2, 5}).requires_grad_();
  const Variable v = from_values<double>({1, 10}).requires_grad_();
  const FunctionalOptions keep{.create_graph = true};
  const auto slope = [](const Variable& y, const Variable& x) {
    return numbers(grad(y.sum(), {x})[0]);
  };
  const auto gradient = [&](const Variable& x) { return jacobian(height, x, keep); };
  CHECK(numbers(jacobian(gradient, a)) == Numbers{250, 300, 300, 120});
  CHECK(slope(hessian(height, a, keep), a) == Numbers{420, 414});
  CHECK(slope(jvp(curve, a, v, keep).product, v) == Numbers{8, 12});
  CHECK(slope(hvp(height, a, v, keep).product, v) == Numbers{550, 420});
  CHECK(slope(vjp(height, a, {}, keep).output, a) == Numbers{500, 300});

  // An input is told apart from a capture of the same Variable, and from its later values.
  const auto scaled = [&](const Variable& x) { return x *= a; };
  CHECK(numbers(jacobian(scaled, a, keep)) == Numbers{2, 0, 0, 5});
  CHECK(numbers(a) == Numbers{2, 5});
}

TEST_CASE("derivatives of functions pass through sparse gradients") {
  const Variable table = from_values<double>({2, 5}, {2, 1});
  const auto lookup = [](const Variable& rows) {
    return square(embedding(from_values<std::int64_t>({1}), rows, {.sparse = true}));
  };
  CHECK(numbers(jacobian(lookup, table)) == Numbers{0, 10});
  CHECK(numbers(hessian(lookup, table)) == Numbers{0, 0, 0, 2});
  CHECK(numbers(jvp(lookup, table, table).product) == Numbers{50});
}

TEST_CASE("derivatives of functions refuse what does not fit") {
  const Variable a = ones({2});
  CHECK_THROWS_WITH_AS((void)jacobian(curve, arange(2)), Contains("jacobian"), Error);
  CHECK_THROWS_WITH_AS((void)jacobian(curve, Variable()), Contains("input 0 is"), Error);
  CHECK_THROWS_WITH_AS((void)hessian(curve, a), Contains("one number"), Error);
  CHECK_THROWS_WITH_AS((void)hessian(several, {a, a}), Contains("one output"), Error);
  CHECK_THROWS_WITH_AS((void)vjp(curve, a), Contains("cannot be left out"), Error);
  CHECK_THROWS_WITH_AS((void)vjp(curve, a, a), Contains("output 0 has shape [3]"), Error);
  CHECK_THROWS_WITH_AS((void)jvp(several, {a, a}, {a}), Contains("for 2 inputs"), Error);
}
