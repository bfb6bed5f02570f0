// What the table of operations and the conformance cases cannot show of the special functions, the
// bitwise operators, scans and quantiles.

#include <algorithm>
#include <cmath>
#include <limits>
#include <sstream>

#include "tests/support/checks.hpp"

using namespace ember;
using test::ints;
using test::Numbers;

namespace {

template <class A, class B>
constexpr bool shifts_left = requires(A a, B b) { a << b; };
static_assert(shifts_left<Variable, int> && shifts_left<int, Variable> &&
              shifts_left<Variable, Variable> && !shifts_left<Scalar, int>);
static_assert(std::same_as<decltype(std::declval<std::ostream&>() << Variable()), std::ostream&>);

Numbers gradient_of_sum(const Variable& values, Variable (*function)(const Variable&)) {
  Variable x = values.clone();
  x.requires_grad_();
  sum(function(x)).backward();
  return test::numbers(x.grad());
}

}  // namespace

TEST_CASE("the bitwise operators are their functions, and streams still print") {
  const Variable x = ints({6, -3, 0});
  CHECK(test::numbers(x & 3) == Numbers{2, 1, 0});
  CHECK(test::numbers(1 | x) == Numbers{7, -3, 1});
  CHECK(test::numbers(x ^ ints({5})) == Numbers{3, -8, 5});
  CHECK(test::numbers(~x) == Numbers{-7, 2, -1});
  CHECK(test::numbers(!x) == Numbers{0, 0, 1});
  CHECK(test::numbers(x << 2) == Numbers{24, -12, 0});
  CHECK(test::numbers(x >> 1) == Numbers{3, -2, 0});
  CHECK(test::numbers(1 << abs(x)) == Numbers{64, 8, 1});
  CHECK(test::numbers(64 >> abs(x)) == Numbers{1, 8, 64});
  const Variable inside = (x > -3) & ~(x > 0);
  CHECK(inside.dtype() == DType::boolean);
  CHECK(test::numbers(inside) == Numbers{0, 0, 1});

  std::ostringstream text;
  text << x << 1 << (x << 2);
  CHECK(text.str().find("-12") != std::string::npos);
}

TEST_CASE("clamp with tensor bounds wins over std::clamp") {
  using std::clamp;
  const Variable x = ints({1, 5, 9});
  Variable low = ints({2});
  CHECK(test::numbers(clamp(x, low, ints({9, 9, 7}))) == Numbers{2, 5, 7});
  CHECK(test::numbers(clamp(x + 0, {}, low)) == Numbers{1, 2, 2});
  CHECK(test::numbers(clamp(x, 0, {})) == Numbers{1, 5, 9});
  CHECK_REFUSED(clamp(x, {}, {}), "at least one of min and max");
}

TEST_CASE_TEMPLATE("finfo agrees with numeric_limits", T, float, double) {
  const FloatInfo info = finfo(dtype_of<T>);
  CHECK(info.bits == 8 * static_cast<int>(sizeof(T)));
  CHECK(info.eps == std::numeric_limits<T>::epsilon());
  CHECK(info.min == std::numeric_limits<T>::lowest());
  CHECK(info.tiny == std::numeric_limits<T>::min());
  CHECK(info.smallest_normal == std::numeric_limits<T>::min());
}

TEST_CASE("finfo's greatest 16-bit floats are the last finite ones") {
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    const FloatInfo info = finfo(dtype);
    CHECK(test::numbers(from_values({info.max, info.max * (1 + info.eps / 2)}).to(dtype)) ==
          Numbers{info.max, HUGE_VAL});
  }
}

TEST_CASE("cumprod has first and second derivatives at zeros") {
  Variable x = from_values({2.0, 0.0, 3.0, 0.0, -1.5});
  x.requires_grad_();
  const auto function = [](const Variables& in) { return cumprod(in[0], 0); };
  CHECK(gradcheck(function, {x}));
  CHECK(gradgradcheck(function, {x}));
}

TEST_CASE("a long running product stays 0 after a zero") {
  Variable x = full({200000}, 2.0);
  x[0] = 0;
  CHECK(detail::holds(all(cumprod(x, 0) == 0)));
}

TEST_CASE("a scan down many columns equals the scan along rows") {
  const Variable x = rand({2, 5, 700}, {.dtype = DType::float64}) + 0.5;
  const Variable rows = x.transpose(1, 2).contiguous();
  CHECK(check_close(cumprod(x, 1), cumprod(rows, 2).transpose(1, 2)));
  CHECK(check_close(logcumsumexp(x, 1), logcumsumexp(rows, 2).transpose(1, 2)));
  CHECK(check_close(cummax(x, 1).indices, cummax(rows, 2).indices.transpose(1, 2)));
}

TEST_CASE("logcumsumexp has right gradients at any magnitude, and none at -inf") {
  const auto function = [](const Variable& x) { return logcumsumexp(x, 0); };
  CHECK(gradient_of_sum(from_values({1e30F, 1e30F}), function) == Numbers{1.5, 0.5});
  CHECK(gradient_of_sum(from_values({-HUGE_VAL, 3.0, -HUGE_VAL}), function) == Numbers{0, 2, 0});
}

TEST_CASE("cummax and median fill a strided out") {
  const Variable x = ints({3, 1, 3, 7});
  const Variable room = zeros({4, 2}, {.dtype = DType::int64});
  cummax(x, 0, {.out = {room.select(1, 0), room.select(1, 1)}});
  CHECK(test::numbers(room) == Numbers{3, 0, 3, 0, 3, 2, 7, 3});
  median(x, 0, {.out = {room[3][0], room[3][1]}});
  CHECK(test::numbers(room[3]) == Numbers{3, 0});
}

TEST_CASE("scans and quantiles replay when compiled") {
  const auto function = [](const Variables& in) {
    return Variables{cumprod(in[0], 1), cummax(in[0], 0).indices, logcumsumexp(in[0], 1),
                     median(in[0]), quantile(in[0], 0.3, 1)};
  };
  auto compiled = compile(function);
  for (int call = 0; call < 4; ++call) {
    const Variables inputs{randn({3, 5})};
    const Variables actual = compiled(inputs);
    const Variables expected = function(inputs);
    for (std::size_t i = 0; i < actual.size(); ++i)
      CHECK(test::numbers(actual[i]) == test::numbers(expected[i]));
  }
  CHECK(compiled.stats().replays > 0);
}

TEST_CASE("mathematical functions say what they refuse") {
  const Variable x = ones({2, 3});
  CHECK_REFUSED(x & 1, "bitwise_and: expected integers or bools, but got float32");
  CHECK_REFUSED(finfo(DType::int32), "finfo");
  CHECK_REFUSED(polygamma(171, x), "polygamma: n must be from 0 to 170, but is 171");
  CHECK_REFUSED(diff(x, -1), "diff: n must not be negative");
  CHECK_REFUSED(diff(x, 1, 0, {.append = ones({1, 2})}), "diff: ");
  CHECK_REFUSED(quantile(x, 1.5), "quantile: q must be in [0, 1], but is 1.5");
  CHECK_REFUSED(quantile(x, ones({1, 1})), "quantile: q must be 0-d or 1-D floats");
  CHECK_REFUSED(median(ints({})), "median: there are no elements");
}
