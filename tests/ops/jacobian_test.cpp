// Jacobians with many more outputs than inputs, which are found by columns where that is sound.

#include "tests/support/checks.hpp"

namespace ember::test {
namespace {

Variable sample_times(DType dtype = DType::float64) { return linspace(0, 1, 60, {dtype}); }

/// `create_graph` always goes by rows.
template <class Function>
void check_same_as_rows(const Function& function, const Variable& x) {
  CHECK(check_close(jacobian(function, x), jacobian(function, x, {.create_graph = true}).detach(),
                    {.equal_nan = true}));
}

TEST_CASE("a tall Jacobian takes two passes through the function, however many its outputs") {
  for (const DType dtype : {DType::float32, DType::float64}) {
    int passes = 0;
    const Variable t = sample_times(dtype);
    const auto wave = [&](const Variables& in) {
      const Variable y = in[0][0] * sin(in[0][1] * t) + in[1];
      y.register_hook([&](const Variable& /*gradient*/) { ++passes; });
      return Variables{y.reshape({3, 20}).t(), square(in[1]), argmax(t)};
    };
    const Variables inputs{from_values<double>({2, 5}).to(dtype), full({}, 3, {dtype}),
                           zeros({0}, {dtype})};
    const auto columns = jacobian(wave, inputs);
    CHECK(passes == 2);
    const auto rows = jacobian(wave, inputs, {.create_graph = true});
    for (std::size_t output = 0; output < 3; ++output) {
      for (std::size_t input = 0; input < 3; ++input) {
        CHECK(check_close(columns[output][input], rows[output][input].detach()));
        CHECK(!columns[output][input].requires_grad());
      }
    }
  }
}

TEST_CASE("a tall Jacobian is right for rules that cannot be differentiated") {
  const Variable t = sample_times();
  const auto once = [&](const Variable& x) {
    const auto rule = [](const Variable& g) { return 2 * g; };
    return record("once", 2 * x.detach(), wrt(x, rule).once_differentiable()) * t + x;
  };
  const auto off_the_tape = [&](const Variable& x) {
    const auto rule = [](const Variable& g) { return 2 * g.detach(); };
    return record("off_the_tape", 2 * x.detach(), wrt(x, rule)) * t + x;
  };
  const Variable x = ones({}, {DType::float64});
  CHECK(check_close(jacobian(once, x), 2 * t + 1));
  CHECK(check_close(jacobian(off_the_tape, x), 2 * t + 1));
}

TEST_CASE("a tall Jacobian keeps one small term whose rule is off the tape") {
  for (const std::int64_t rows : {354, 5000}) {  // sin(355) is nearly 0
    const auto function = [&](const Variable& x) {
      const auto rule = [](const Variable& g) { return 0.02 * g.detach(); };
      return cat({x * linspace(0, 1, rows), record("small", 0.02 * x.detach(), wrt(x, rule))});
    };
    CHECK(jacobian(function, ones({1}))[-1].item() == doctest::Approx(0.02));
  }
}

TEST_CASE("a tall Jacobian has the infinities and NaNs of one by rows") {
  const Variable t = sample_times();
  const Variable x = from_values<double>({0, 1});
  check_same_as_rows([&](const Variable& a) { return sqrt(a[0] + a[1] * t); }, x);
  check_same_as_rows([&](const Variable& a) { return where(t > 0, sqrt(a[0] + t), a[1]); }, x);
}

TEST_CASE("a tall Jacobian passes through sparse gradients, checkpoints and other dtypes") {
  const Variable ids = arange(60) % 2;
  const Variable x = from_values<double>({2, 5}, {2, 1});
  const auto lookup = [&](const Variable& a) {
    return square(embedding(ids, a, {.sparse = true}));
  };
  check_same_as_rows(lookup, x);
  check_same_as_rows([&](const Variable& a) { return checkpoint(lookup, a); }, x);
  check_same_as_rows([&](const Variable& a) { return lookup(a).to(DType::float32); }, x);
}

}  // namespace
}  // namespace ember::test
