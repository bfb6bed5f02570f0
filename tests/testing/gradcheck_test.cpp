#include <doctest/doctest.h>

#include <cmath>
#include <ember.hpp>
#include <stdexcept>

namespace ember {
namespace {

using Outcome = GradcheckReport::Outcome;
using In = const Variables&;
using Var = const Variable&;

constexpr CloseOptions exactly{.rtol = 0, .atol = 0};

Variable leaf(const Shape& shape) {
  return randn(shape, {.dtype = DType::float64, .requires_grad = true});
}

Variable leaf_of(const std::vector<double>& values) { return from_values(values).requires_grad_(); }

/// `x * x` with the given rule, which takes the upstream gradient and `x`.
VariablesFunction square_with(Variable (*rule)(Var, Var)) {
  return
      [rule](In in) { return record("square", square(in[0].detach()), wrt(in[0], rule, in[0])); };
}

bool says(const GradcheckReport& report, Outcome outcome, const char* words) {
  const bool does = report.outcome == outcome && report.message.find(words) != std::string::npos;
  if (!does) MESSAGE(report);
  return does;
}

/// Runs the rest of the test once in each mode.
GradcheckOptions each_mode() {
  GradcheckOptions options;
  SUBCASE("full") {}
  SUBCASE("fast") { options.fast_mode = true; }
  manual_seed(1);
  return options;
}

TEST_CASE("gradcheck catches the usual mistakes") {
  const GradcheckOptions mode = each_mode();
  const auto outcome = [&](Variable (*rule)(Var, Var)) {
    return gradcheck(square_with(rule), {leaf({4, 4})}, mode).outcome;
  };
  CHECK(outcome([](Var g, Var x) { return 2 * x * g; }) == Outcome::passed);
  CHECK(outcome([](Var g, Var x) { return -2 * x * g; }) == Outcome::wrong);
  CHECK(outcome([](Var g, Var x) { return (2 * x * g).t(); }) == Outcome::wrong);
  CHECK(outcome([](Var g, Var x) { return 2 * x * g.t(); }) == Outcome::wrong);
  CHECK(outcome([](Var g, Var x) { return x * g; }) == Outcome::wrong);
  CHECK(outcome([](Var g, Var x) { return 2.002 * x * g; }) == Outcome::wrong);
  CHECK(outcome([](Var g, Var x) { return 2 * x * abs(g); }) == Outcome::wrong);
  CHECK(outcome([](Var, Var x) { return 2 * x; }) == Outcome::wrong);

  const auto missing_term = [](In in) { return in[0] * in[1] + sin(in[1].detach()); };
  CHECK(says(gradcheck(missing_term, {leaf({3}), leaf({3})}, mode), Outcome::wrong, "by input 1"));
  const auto cut = [](In in) { return in[0].detach() * 2; };
  CHECK(says(gradcheck(cut, {leaf({3})}, mode), Outcome::wrong, "analytic 0, numeric 2"));
}

TEST_CASE("an error of 0.1% in one element is traced to it, and doctest prints it") {
  GradcheckOptions mode = each_mode();
  const VariablesFunction function = square_with([](Var g, Var x) {
    Variable gradient = 2 * x * g;
    gradient[4][2] *= 1.001;
    return gradient;
  });
  for (mode.seed = 0; mode.seed < 20; ++mode.seed) {
    const Variable x = full({6, 7}, 1.5, {.dtype = DType::float64, .requires_grad = true});
    const GradcheckReport report = gradcheck(function, {x}, mode);
    CHECK_FALSE(report);
    const GradcheckReport::Entry worst = report.worst.value_or(GradcheckReport::Entry());
    CHECK(worst.input_element == Dims{4, 2});
    CHECK(worst.analytic == doctest::Approx(3.003));
    CHECK(worst.numeric == doctest::Approx(3));
    CHECK(doctest::toString(report) ==
          doctest::Contains("output 0 at [4, 2] by input 0 at [4, 2]: analytic 3.003, numeric 3"));
  }
}

TEST_CASE("several inputs and outputs, with integer, constant and absent ones") {
  const GradcheckOptions mode = each_mode();
  const auto function = [](In in) {
    const auto [values, places] =
        max(linear(embedding(in[0], in[1], {.sparse = true}), in[2], in[3]), 1);
    return Variables{places, sin(values) * in[4], {}, exp(in[2]), in[4]};
  };
  const Variables inputs{from_values<std::int64_t>({3, 0, 3}),
                         leaf({4, 2}),
                         leaf({3, 2}),
                         {},
                         leaf({3}).detach(),
                         leaf({2})};
  CHECK(gradcheck(function, inputs, mode));
  CHECK(gradgradcheck(function, inputs, mode));

  const auto small_beside_large = [](In in) {
    return Variables{1e6 * in[0], 1e-3 * in[0] * in[0].detach()};
  };
  CHECK(says(gradcheck(small_beside_large, {leaf({3})}, mode), Outcome::wrong, "output 1"));
}

TEST_CASE("inputs keep their strides and their aliases") {
  const GradcheckOptions mode = each_mode();
  const Variable x = leaf({4, 4});
  const Variables views{x.t(), x.slice(0, 1, 2).expand({4, 4}), x, x, x.detach()};
  const auto product = [&](In in) {
    for (std::size_t i = 0; i < views.size(); ++i) REQUIRE(in[i].strides() == views[i].strides());
    REQUIRE(in[2].is_same(in[3]));
    return matmul(in[0], sin(in[1])) * in[2] * exp(in[3]) * in[4];
  };
  CHECK(gradcheck(product, views, mode));
  CHECK(gradgradcheck(product, views, mode));

  const auto wrong_if_strided =
      square_with([](Var g, Var v) { return 2 * g * (v.is_contiguous() ? v : v.t()); });
  CHECK(gradcheck(wrong_if_strided, {x}, mode));
  CHECK_FALSE(gradcheck(wrong_if_strided, {x.t()}, mode));
  CHECK_FALSE(gradcheck(wrong_if_strided, {views[1]}, mode));
}

TEST_CASE("sparse inputs and outputs, with repeated indices") {
  const GradcheckOptions mode = each_mode();
  const Variable x = sparse_coo(from_values<std::int64_t>({4, 1, 4}, {1, 3}), leaf({3, 2}), {5, 2});
  const auto function = [](In in) { return Variables{coalesce(in[0] * 3), sin(to_dense(in[0]))}; };
  CHECK(gradcheck(function, {x}, mode));
  CHECK(gradgradcheck(function, {x}, mode));

  const auto cut = [](In in) { return to_dense(in[0])[1][1] + to_dense(in[0].detach())[1][0]; };
  CHECK(says(gradcheck(cut, {x}, mode), Outcome::wrong, "input 0 at [1, 0]"));
  CHECK_FALSE(gradcheck([](In in) { return in[0] + in[0].detach(); }, {x}, mode));
}

struct Drifting : nn::Module {
  Variable& weight = parameter("weight", leaf({3, 3}));
  Variable& gain = parameter("gain", leaf({3}));
  Variable& calls = buffer("calls", zeros({}, {.dtype = DType::float64}));

  Variable operator()(Var x) const {
    calls += 1;
    return tanh(linear(x, weight)) * gain * calls * rand_like(x);
  }
};

TEST_CASE("a module is checked, and everything is left as it was, even by an exception") {
  const GradcheckOptions mode = each_mode();
  const Drifting model;
  const Variable x = leaf({2, 3});
  const Variable earlier = (x * x).sum() + square(model.weight).sum();
  model.gain.set_grad(ones_like(model.gain));
  const Variables watched{x, model.weight, model.gain, model.calls, model.gain.grad()};
  Variables before;
  for (Var variable : watched) before.push_back(variable.detach().clone());
  const RandomState generator = default_generator().state();

  const auto forward = [&](In in) { return model(in[0]); };
  CHECK(gradcheck(forward, model, {x}, mode));
  CHECK(gradgradcheck(forward, model, {x.detach()}, mode));
  CHECK(says(gradcheck([&](In in) { return model(in[0]) + model.gain.detach(); }, model, {x}, mode),
             Outcome::wrong, "parameter gain"));
  const auto throws_when_moved = [&](In in) {
    model(in[0]).sum().backward();
    if (!check_close(model.weight, before[1], exactly)) throw std::runtime_error("moved");
    return model(in[0]);
  };
  CHECK_THROWS_WITH((void)gradcheck(throws_when_moved, model, {x}, mode), "moved");

  for (std::size_t i = 0; i < watched.size(); ++i)
    CHECK(check_close(watched[i], before[i], exactly));
  CHECK(model.gain.grad().is_same(watched[4]));
  CHECK_FALSE((x.grad().defined() || model.weight.grad().defined()));
  CHECK(default_generator().state() == generator);
  CHECK_NOTHROW(earlier.backward());
}

TEST_CASE("a backward that is not repeatable, writes upstream or gives NaN") {
  const GradcheckOptions mode = each_mode();
  const Variable x = leaf({3});
  const auto noisy = square_with([](Var g, Var v) { return 2 * v * g + 1e-12 * rand_like(g); });
  CHECK(says(gradcheck(noisy, {x}, mode), Outcome::wrong, "when backward is repeated"));
  CHECK(gradcheck(noisy, {x}, {.nondet_tol = 1e-11, .fast_mode = mode.fast_mode}));
  const auto writes = square_with([](Var g, Var v) { return (g *= 2) * v; });
  CHECK_THROWS_WITH((void)gradcheck(writes, {x}, mode), doctest::Contains("its gradient in place"));
  CHECK(says(gradcheck(square_with([](Var g, Var) { return g * NAN; }), {x}, mode), Outcome::wrong,
             "nan"));
}

TEST_CASE("gradgradcheck catches what gradcheck cannot") {
  const GradcheckOptions mode = each_mode();
  const Variable x = leaf({3});
  const auto cut_input = square_with([](Var g, Var v) { return 2 * v.detach() * g; });
  const auto cut_upstream = square_with([](Var g, Var v) { return 2 * v * g.detach(); });
  const auto cut_both = square_with([](Var g, Var v) { return (2 * v * g).detach(); });
  const auto bad_twin =
      square_with([](Var g, Var v) { return (is_grad_enabled() ? 3 : 2) * v * g; });
  for (const VariablesFunction& function : {cut_input, cut_upstream, cut_both, bad_twin}) {
    CHECK(gradcheck(function, {x}, mode));
    CHECK(gradgradcheck(function, {x}, mode).outcome == Outcome::wrong);
  }
  CHECK(says(gradgradcheck(cut_upstream, {x}, mode), Outcome::wrong,
             "upstream gradient of output 0"));
  CHECK(says(gradgradcheck(bad_twin, {x}, mode), Outcome::wrong, "with create_graph"));
  CHECK(gradgradcheck([](In in) { return floor(in[0]); }, {x}, mode));
}

TEST_CASE("a check that compares nothing does not pass, and gives advice") {
  const GradcheckOptions mode = each_mode();
  const Variable x = leaf({3});
  const auto advises = [&](const VariablesFunction& function, In inputs, const char* words) {
    return says(gradcheck(function, inputs, mode), Outcome::inconclusive, words) &&
           says(gradgradcheck(function, inputs, mode), Outcome::inconclusive, words);
  };
  const auto sine = [](In in) { return sin(in[0]); };
  CHECK(advises(sine, {x.to(DType::float32)}, "input 0 is float32"));
  CHECK(advises([](In in) { return in[0].to(DType::float32); }, {x}, "output 0 is float32"));
  CHECK(advises(sine, {x.detach()}, "no input"));
  CHECK(advises(sine, {leaf({0, 3})}, "no input"));
  CHECK(advises([](In in) { return argmax(in[0]); }, {x}, "no output has"));
  CHECK(advises([&](In) { return sin(x); }, {x}, "not from captured ones"));
  CHECK(advises([](In in) { return log(in[0]); }, {leaf_of({1, -1})}, "output 0 at [1] is"));
  CHECK(advises([calls = 0](In in) mutable { return in[0] + ++calls; }, {x}, "called again"));
  CHECK_FALSE(gradcheck(sine, {leaf_of({1}).expand({2})}, {.eps = 1, .fast_mode = mode.fast_mode}));
  CHECK_FALSE(gradcheck([](In in) { return sigmoid(in[0]); }, {leaf_of({INFINITY})}, mode));
}

TEST_CASE("magnitudes, kinks and edges") {
  const GradcheckOptions mode = each_mode();
  const NoGrad no_grad;
  CHECK(gradcheck([](In in) { return square(in[0]); }, {leaf_of({1e12, -3e12})}, mode));
  CHECK(gradcheck([](In in) { return sin(in[0]) + 1e5; }, {leaf({5})}, mode));
  CHECK(gradcheck([](In in) { return softmax(in[0], 0); }, {leaf_of({1, -INFINITY, 2})}, mode));
  CHECK(says(gradcheck([](In in) { return in[0] * in[0].detach() + 1e12; }, {leaf({3})}, mode),
             Outcome::wrong, "raise eps"));
  CHECK(says(gradcheck([](In in) { return relu(in[0]); }, {leaf_of({1, 0})}, mode), Outcome::wrong,
             "kink"));
  CHECK(says(gradcheck([](In in) { return log(in[0]); }, {leaf_of({1, 1e-9})}, mode),
             Outcome::wrong, "domain"));
}

TEST_CASE("the fast mode calls the function a few times where the full one refuses") {
  int calls = 0;
  const auto function = [&](In in) { return ++calls, tanh(matmul(in[0], in[0])); };
  const Variable x = leaf({128, 128}) / 10;
  CHECK(gradcheck(function, {x}, {.fast_mode = true}));
  CHECK(calls < 12);
  CHECK_THROWS_WITH((void)gradcheck(function, {x}), doctest::Contains("fast_mode"));
  CHECK_THROWS_WITH((void)gradcheck(function, {x}, {.eps = 0}), doctest::Contains("eps must"));
  CHECK_THROWS_AS((void)gradgradcheck(function, {x}, {.atol = NAN}), Error);
}

TEST_CASE("assert_close scales with magnitude and dtype") {
  const Variable x = linspace(-1, 1, 9);
  for (const double scale : {1e-20, 1.0, 1e20}) {
    CHECK(check_close((x + 1e-6) * scale, x * scale));
    CHECK(check_close((x + 1e-4) * scale, x * scale).mismatches == 9);
  }
  CHECK_FALSE(check_close((x + 1e-6).to(DType::float64), x.to(DType::float64)));
  CHECK(check_close((x / 3).to(DType::bfloat16), x / 3, {.check_dtype = false}));
  CHECK_FALSE(check_close(from_values({1e9F, 1.1F}), from_values({1e9F, 1.0F})));
  CHECK_FALSE(check_close(from_values({0.11F, 0.2F, -1e9F, -1e9F, -1e9F}),
                          from_values({0.1F, 0.2F, -1e9F, -1e9F, -1e9F})));
  CHECK_FALSE(check_close(from_values({0.1F, 0.0F, 1e6F}), from_values({0.0F, 0.0F, 1e6F})));
  CHECK_FALSE(check_close(from_values({0.0F, 2e-9F}), from_values({0.0F, 1e-9F})));
  CHECK_FALSE(check_close(from_values({INT64_MAX}), from_values({INT64_MAX - 1})));
  CHECK(check_close(x + 0.1, x, {.atol = 0.2}));
  CHECK(check_close(x * 1.1, x, {.rtol = 0.2}));
  CHECK(check_close(zeros({0, 2}), zeros({0, 2})));
}

TEST_CASE("assert_close says what differs") {
  CHECK_THROWS_WITH(
      assert_close(from_values({1.0, 2.5, 7.0, 4.0}, {2, 2}),
                   from_values({1.0, 2.0, 3.0, 4.0}, {2, 2})),
      doctest::Contains("2 of 4 elements differ; the worst, at [1, 0], is 7 where 3 was expected"));
  CHECK_THROWS_WITH(assert_close(zeros({2}), zeros({1, 2})),
                    "assert_close: expected dense float32 [1, 2], but got dense float32 [2]");
  CHECK_FALSE(check_close(zeros({2}), zeros({2}, {.dtype = DType::float64})));
  CHECK_FALSE(check_close({}, {}));
  CHECK_FALSE(check_close(sparse_zeros({2}), zeros({2})));
  CHECK(check_close(sparse_zeros({2}), zeros({2}), {.check_layout = false}));
  CHECK_THROWS_AS(assert_close(zeros({2}), zeros({2}), {.rtol = -1}), Error);

  const Variable special = from_values({NAN, INFINITY, -INFINITY});
  CHECK(check_close(special, special).mismatches == 1);
  CHECK(check_close(special, special, {.equal_nan = true}));
  CHECK(check_close(-special, special, {.equal_nan = true}).mismatches == 2);
  CHECK(check_close(zeros({3}), special, {.equal_nan = true}).mismatches == 3);
}

}  // namespace
}  // namespace ember
