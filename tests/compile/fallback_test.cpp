// What a capture cannot see, and what it cannot take.

#include <cmath>
#include "tests/compile/twins.hpp"

namespace ember::test {
namespace {

/// Every call must give eager mode's results, without a replay and with one warning.
void check_runs_eagerly(
    const std::string& cause, const std::function<Variable(const Variables&)>& function,
    const std::function<Variable(int)>& input = [](int) { return randn({4}); }) {
  const Warnings warnings;
  const auto compiled = compile(function);
  for (int i = 0; i < 30; ++i) {
    const Variables inputs{input(i)};
    const Variable actual = compiled(inputs);
    CHECK(check_close(actual, function(inputs), bit_for_bit));
  }
  INFO(compiled);
  CHECK(warnings.only(cause));
  CHECK(compiled.stats().replays == 0);
  CHECK(compiled.stats().eager_calls >= 9);
}

TEST_CASE("what cannot be captured runs eagerly, with one warning") {
  check_runs_eagerly("item", [](const Variables& in) { return in[0] * in[0].sum().item<float>(); });
  check_runs_eagerly("to_vector",
                     [](const Variables& in) { return in[0] * in[0].to_vector<float>()[0]; });
  check_runs_eagerly("raw memory",
                     [](const Variables& in) { return in[0] * in[0].span<const float>()[0]; });
  check_runs_eagerly("nonzero", [](const Variables& in) { return nonzero(in[0] > 0); });
  check_runs_eagerly(
      "keep changing", [](const Variables& in) { return in[0] + 1; },
      [](int call) { return randn({call + 1}); });

  const Variable w = randn({4}).requires_grad_();
  w.register_hook([](const Variable& g) { return g * 2; });
  check_runs_eagerly("hook", [&](const Variables& in) { return grad((in[0] * w).sum(), {w})[0]; });
}

TEST_CASE("a hook that is added later is called") {
  const Warnings warnings;
  const Variable w = randn({4}).requires_grad_();
  const auto step = compile([&](const Variables& in) { return grad((in[0] * w).sum(), {w})[0]; });
  for (int i = 0; i < 5; ++i) (void)step({ones({4})});
  HookHandle hook = w.register_hook([](const Variable& g) { return g * 2; });
  CHECK(numbers(step({ones({4})})) == Numbers(4, 2));
  hook.remove();
  CHECK(numbers(step({ones({4})})) == Numbers(4, 1));
  CHECK(step.stats().replays == 3);
  CHECK(warnings.only("hook"));
}

TEST_CASE("no gradient is cut") {
  const Variable w = full({2}, 3.0).requires_grad_();
  const Warnings warnings;
  SUBCASE("by a result that is differentiated later") {
    const auto forward = compile([&](const Variables& in) { return in[0] * w; });
    for (int i = 1; i <= 6; ++i) {
      forward({ones({2})}).sum().backward();
      CHECK(numbers(w.grad()) == Numbers(2, i));
      CHECK(warnings.only("could still be differentiated"));
    }
    const NoGrad no_grad;
    for (int i = 0; i < 3; ++i) (void)forward({ones({2})});
    CHECK(forward.stats().replays == 1);
  }
  SUBCASE("by a result that only some freed values lie behind") {
    const Variable probe = ones({2}).requires_grad_();
    const auto step = compile([&](const Variables& in) {
      const Variable y = in[0] * w;
      y.sum().backward();
      return (y * probe).sum();
    });
    for (int i = 0; i < 6; ++i)
      CHECK(numbers(grad(step({ones({2})}), {probe})[0]) == Numbers(2, 3));
    CHECK(warnings.only("could still be differentiated"));
  }
  SUBCASE("by an input that is a recorded result") {
    const auto step = compile([](const Variables& in) { square(in[0]).sum().backward(); });
    for (int i = 1; i <= 6; ++i) {
      step({w * 2});
      CHECK(numbers(w.grad()) == Numbers(2, 24 * i));
    }
    CHECK(warnings.only("recorded result"));
  }
  SUBCASE("by a write to an input") {
    const auto step = compile([&](const Variables& in) { in[0] += w; });
    for (int i = 1; i <= 6; ++i) {
      const Variable x = ones({2});
      step({x});
      x.sum().backward();
      CHECK(numbers(w.grad()) == Numbers(2, i));
    }
    CHECK(warnings.only("records a write"));
  }
  SUBCASE("by a second backward, which throws as in eager mode") {
    const auto step = compile([&](const Variables& in) {
      w.set_grad({});
      const Variable loss = (in[0] * w).sum() + w.sum();
      loss.backward();
      return loss;
    });
    for (int i = 0; i < 5; ++i)
      CHECK_REFUSED(step({ones({2})}).backward(), "freed by an earlier backward");
    CHECK_REFUSED(grad(step({ones({2})}) + w.sum(), {w}), "freed by an earlier backward");
    CHECK(step.stats().replays == 3);
  }
}

TEST_CASE("a rate or an epoch that the function reads is never stale") {
  for (const bool steps_first : {true, false}) {
    const Warnings warnings;
    optim::SGD optimizer({ones({1}).requires_grad_()}, {.lr = 1});
    optim::StepLR schedule(optimizer, 5, {.gamma = 0.5});
    const auto rate = compile([&](const Variables& in) {
      if (steps_first) schedule.step();
      return in[0] * optimizer.lr();
    });
    const auto stage =
        compile([&](const Variables& in) { return in[0] * (schedule.last_epoch() / 5); });
    for (int i = 1; i <= 14; ++i) {
      if (!steps_first) schedule.step();
      CHECK(numbers(rate({ones({1})})) == Numbers{std::ldexp(1.0, -(i / 5))});
      CHECK(numbers(stage({ones({1})})) == Numbers(1, std::floor(i / 5.0)));
    }
    CHECK(warnings.only("after a schedule's step") == steps_first);
  }
}

TEST_CASE("shapes that settle are captured after all") {
  const Warnings warnings;
  const auto step = compile([](const Variables& in) { return in[0] + 1; });
  for (int i = 0; i < 200; ++i) (void)step({ones({std::min(i, 40)})});
  CHECK(step.stats().replays > 80);
}

TEST_CASE("a number that changed while one input was reused is an error at the next input") {
  double scale = 1;
  const auto step = compile([&](const Variables& in) { return in[0] * scale; });
  const Variables same{ones({1})};
  for (int call = 1; call <= 5; ++call) {
    if (call == 5) scale = 2;
    (void)step(same);
  }
  CHECK_REFUSED(step({ones({1})}), "the last 2 calls may have been stale");
}

TEST_CASE("a check is not misled by the data of its call") {
  const Warnings warnings;
  const Variable w = ones({2});
  const auto product = compile([&](const Variables& in) { return in[0] * in[1] + w; });
  const auto summed =
      compile([](const Variables& in) { return values(coalesce(sparse_coo(in[0], in[1], {9}))); });
  for (int call = 1; call <= 20; ++call) {
    const Variable x = full({2}, 2.0);
    CHECK(numbers(product({x, call == 8    ? x
                              : call == 17 ? w
                                           : x + 0})) == Numbers(2, call == 17 ? 3 : 5));
    CHECK(summed({ints({1, call == 8 ? 1 : 4}).unsqueeze(0), x}).numel() == (call == 8 ? 1 : 2));
  }
  CHECK(warnings.count() == 0);
}

TEST_CASE("a number that changes from the start means eager mode") {
  const Warnings warnings;
  double scale = 0;
  const auto step = compile([&](const Variables& in) { return exp(in[0]) * scale; });
  for (int i = 0; i < 10; ++i) {
    scale = i;
    CHECK(numbers(step({zeros({1})})) == Numbers{scale});
  }
  CHECK(warnings.only("at mul, so it captures something that changes"));
}

TEST_CASE("a number that changes later is an error at the next check") {
  double scale = 1;
  const auto step =
      compile([&](const Variables& in) { return exp(in[0]) * scale; }, {.check_every = 20});
  for (int call = 1; call < 16; ++call) {
    if (call == 12) scale = 2;
    (void)step({zeros({1})});
  }
  CHECK_REFUSED(step({zeros({1})}), "from mul on, and the last 7 calls may have been stale");
  for (int call = 0; call < 4; ++call) CHECK(numbers(step({zeros({1})})) == Numbers{2});
  CHECK_REFUSED(compile([](const Variables&) {}, {.check_every = 0}), "check_every");
}

TEST_CASE("the checks come at 8, 16, 32 and so on, and then at every so many calls") {
  int call = 0;
  std::vector<int> real;
  const auto step = compile(
      [&](const Variables& in) {
        real.push_back(call);
        return in[0] + 1;
      },
      {.check_every = 50});
  for (call = 1; call <= 160; ++call) (void)step({ones({1})});
  CHECK(real == std::vector{1, 2, 3, 8, 16, 32, 50, 100, 150});
}

TEST_CASE("a Variable that is rebound") {
  const Warnings warnings;
  Variable offset = zeros({1});
  SUBCASE("by the function") {
    const auto step = compile([&](const Variables& in) { return offset = offset + in[0]; });
    for (int i = 1; i <= 10; ++i) CHECK(numbers(step({ones({1})})) == Numbers(1, i));
    CHECK(warnings.only("keeps being replaced"));
  }
  SUBCASE("now and then is followed if nothing else holds the old one") {
    const auto step = compile([&](const Variables& in) { return offset + in[0]; });
    for (int i = 0; i < 30; ++i) {
      if (i % 6 == 0) offset = full({1}, i * 1.0);
      CHECK(numbers(step({zeros({1})})) == Numbers(1, i - i % 6));
    }
    CHECK(warnings.count() == 0);
  }
  SUBCASE("and still held is found by a check") {
    const Variable old = offset;
    const auto step = compile([&](const Variables& in) { return offset + in[0]; });
    for (int i = 0; i < 7; ++i) (void)step({zeros({1})});
    offset = ones({1});
    CHECK_REFUSED(step({zeros({1})}), "pass that value as an input");
  }
  SUBCASE("inside a module") {
    nn::BatchNorm1d norm(1);
    const auto step =
        compile([&](const Variables& in) { norm.running_mean = norm.running_mean + in[0]; });
    for (int i = 0; i < 10; ++i) step({ones({1})});
    CHECK(numbers(norm.running_mean) == Numbers{10});
    CHECK(warnings.only("replaces a parameter or a buffer"));
  }
}

}  // namespace
}  // namespace ember::test
