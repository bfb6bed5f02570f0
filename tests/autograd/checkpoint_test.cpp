#include <doctest/doctest.h>

#include <ember.hpp>
#include <thread>
#include <vector>

#include "tests/support/costs.hpp"

using namespace ember;
using doctest::Contains;

namespace {

using Numbers = std::vector<double>;

Numbers numbers(const Variables& parts) {
  Numbers all;
  for (const Variable& part : parts) {
    for (const double number : to_dense(part).to_vector<double>()) all.push_back(number);
  }
  return all;
}

Variable leaf(const Shape& shape) { return randn(shape, {.requires_grad = true}); }

/// Calls a function with or without a checkpoint.
struct Maybe {
  bool checkpoints;

  template <class Function, class Inputs>
  auto operator()(const Function& function, const Inputs& inputs) const {
    return checkpoints ? checkpoint(function, inputs) : function(inputs);
  }
};

/// A checkpoint changes no bit of what a program gives, or of the draws that follow it.
template <class Program>
void check_same(const Program& program) {
  const auto outcome = [&](bool checkpoints) {
    manual_seed(3);
    Variables results = program(Maybe{checkpoints});
    results.push_back(rand({2}));
    return numbers(results);
  };
  CHECK(outcome(true) == outcome(false));
}

}  // namespace

TEST_CASE("checkpoint reaches captured parameters, and repeats random draws") {
  check_same([](Maybe call) {
    const nn::Linear layer(4, 3);
    const nn::Embedding words(9, 4, {.sparse = true});
    Generator own(7);
    const auto model = [&](const Variable& ids) {
      const Variable hidden = tanh(layer(words(ids))) * rand({2, 3});
      return cross_entropy(hidden * rand({3}, {.generator = &own}), arange(2));
    };
    call(model, from_values<std::int64_t>({1, 5})).backward();
    return Variables{layer.weight.grad(), layer.bias.grad(), words.weight.grad(),
                     rand({1}, {.generator = &own})};
  });
}

TEST_CASE("checkpoint with several outputs, nesting, retain_graph and create_graph") {
  check_same([](Maybe call) {
    const Variable x = leaf({3});
    const Variable w = leaf({3});
    const auto inner = [&](const Variable& v) { return sin(v * w) * rand({3}); };
    const auto outer = [&](const Variables& in) {
      const Variable hidden = call(inner, exp(in[0]) * rand({3}));
      return Variables{call(inner, hidden) * in[1], exp(hidden), argmax(hidden), in[0]};
    };
    const Variables out = call(outer, Variables{x, x * 2, Variable()});
    const Variable loss = (out[0] * out[3]).sum();
    const Variable first = grad(loss, {w}, {.retain_graph = true})[0];
    const Variable slope = grad(loss, {x}, {.create_graph = true})[0];
    (slope.square().sum() + loss).backward();
    return Variables{out[1], first, slope, x.grad(), w.grad()};
  });
}

TEST_CASE("a checkpointed function may call grad, and update in place") {
  check_same([](Maybe call) {
    const Variable x = leaf({3});
    const auto slope = [](const Variable& v) {
      const Variable y = v * v;
      y[0] *= v[1];
      return grad(tanh(y).sum(), {v}, {.create_graph = true})[0];
    };
    return grad(call(slope, x).sum(), {x});
  });
}

TEST_CASE("checkpoint runs its function once more for each backward") {
  int calls = 0;
  const auto counted = [&](const Variable& v) { return ++calls, exp(sin(v)); };
  const Variable y = checkpoint(counted, leaf({}));
  CHECK(calls == 1);
  y.backward({.retain_graph = true});
  CHECK(calls == 2);
  y.backward();
  CHECK(calls == 3);
  CHECK_THROWS_WITH_AS(y.backward(), Contains("retain_graph"), Error);
  const NoGrad no_grad;
  CHECK(!checkpoint(counted, leaf({})).requires_grad());
}

TEST_CASE("checkpoint lowers the peak of memory, and leaves nothing behind") {
  const auto block = [](Variable v) {
    for (int i = 0; i < 8; ++i) v = sin(v);
    return v;
  };
  const auto peak = [&](Maybe call, bool retain_graph) {
    const std::int64_t before = memory_stats().bytes_in_use;
    reset_peak_memory();
    {
      const Variable x = leaf({1 << 14});
      Variable y = x;
      for (int i = 0; i < 8; ++i) y = call(block, y);
      y.sum().backward({.retain_graph = retain_graph});
    }
    CHECK(memory_stats().bytes_in_use == before);
    return memory_stats().peak_bytes_in_use - before;
  };
  for (const bool retain_graph : {false, true})
    CHECK(3 * peak({true}, retain_graph) < peak({false}, retain_graph));
}

TEST_CASE("checkpoint throws rather than give another gradient") {
  const Variable x = leaf({2, 20});
  const Variable weight = leaf({20, 20});
  const Variable bias = leaf({20});
  const auto layer = [&](const Variable& v) { return linear(v, weight, bias); };
  const auto change_and_backward = [&](const Variable& changed) {
    const Variable loss = checkpoint(layer, x).sum();
    changed.detach().flatten()[-1] += 1e-3;
    loss.backward();
  };
  CHECK_THROWS_WITH_AS(change_and_backward(x), Contains("that checkpoint saved"), Error);
  CHECK_THROWS_WITH_AS(change_and_backward(weight), Contains("came out differently"), Error);
  CHECK_THROWS_WITH_AS(change_and_backward(bias), Contains("came out differently"), Error);

  int calls = 0;
  const auto through = [&](auto function) {
    calls = 0;
    checkpoint(function, x.clone()).sum().backward();
  };
  const auto reordered = [&](const Variable& v) {
    return sin(++calls == 1 ? v + 0 : stack({v[1], v[0]}));
  };
  const auto same_output = [&](const Variable& v) { return square(++calls == 1 ? v + 0 : -v); };
  const auto longer = [&](const Variable& v) { return ++calls == 1 ? sin(v) : sin(sin(v)); };
  const auto shorter = [&](const Variable& v) { return ++calls == 1 ? sin(v) : v; };
  const auto failing = [&](const Variable& v) { return ++calls == 1 ? sin(v) : throw Error("no"); };
  const auto overwriting = [](const Variable& v) -> Variable { return exp(v) += 1; };
  const auto changing_input = [](const Variable& v) { return sin(v += 1); };
  CHECK_THROWS_WITH_AS(through(reordered), Contains("came out differently"), Error);
  CHECK_THROWS_WITH_AS(through(same_output), Contains("[2, 20] came out differently"), Error);
  CHECK_THROWS_WITH_AS(through(longer), Contains("but 2 when it ran again"), Error);
  CHECK_THROWS_WITH_AS(through(shorter), Contains("but 0 when it ran again"), Error);
  CHECK_THROWS_WITH_AS(through(failing), "no", Error);
  CHECK_THROWS_WITH_AS(through(overwriting), Contains("that the function saved"), Error);
  CHECK_THROWS_WITH_AS(through(changing_input), Contains("that checkpoint saved"), Error);

  CHECK(numbers(grad(checkpoint(layer, x).sum(), {x})) == numbers(grad(layer(x).sum(), {x})));
}

TEST_CASE("threads share a retained checkpoint" * doctest::test_suite("threads")) {
  const Variable x = leaf({50});
  const Variable loss =
      checkpoint([](const Variable& v) { return sin(exp(v) * rand({50})).sum(); }, x);
  const auto gradient = [&] { return numbers(grad(loss, {x}, {.retain_graph = true})); };
  const Numbers expected = gradient();
  const auto repeat = [&] {
    for (int i = 0; i < 50; ++i) CHECK(gradient() == expected);
  };
  std::thread other(repeat);
  repeat();
  other.join();
}

TEST_CASE("batch norm updates its statistics once under a checkpoint") {
  for (const std::optional<double> momentum : {std::optional(0.1), std::optional<double>()}) {
    const nn::BatchNorm1d norm(1, {.momentum = momentum});
    int recomputations = 0;
    const auto inner = [&](const Variable& v) {
      recomputations += is_recomputing() ? 1 : 0;
      return sin(norm(v));
    };
    const auto outer = [&](const Variable& v) { return sin(checkpoint(inner, v)); };
    checkpoint(outer, from_values({1.F, 3.F}, {2, 1})).sum().backward();
    CHECK(recomputations == 2);
    CHECK_FALSE(is_recomputing());
    CHECK(norm.running_mean.item() == doctest::Approx(momentum ? 0.2 : 2));
    CHECK(norm.running_var.item() == doctest::Approx(momentum ? 1.1 : 2));
    CHECK(norm.num_batches_tracked.item() == 1);
  }
}

TEST_CASE("a captured leaf is freed after a backward with create_graph") {
  const std::int64_t before = memory_stats().bytes_in_use;
  {
    const Variable w = leaf({100});
    const auto function = [w](const Variable& v) { return sin(v * w); };
    checkpoint(function, ones({100})).sum().backward({.create_graph = true});
    CHECK(check_close(grad(w.grad().sum(), {w}, {.retain_graph = true})[0], -sin(w)).passed());
  }
  CHECK(memory_stats().bytes_in_use == before);
}

TEST_CASE("a checkpoint does not read a whole table, and still notices that it changed") {
  const Variable table =
      randn({100'000, 9}).narrow(1, 0, 8);  // hashing it would take a contiguous copy
  const Variable scales = leaf({1, 2});
  const auto bags = [&](const Variable& v) {
    return sin(embedding_bag(from_values({3, 5}, {1, 2}), table, {},
                             {.mode = BagMode::sum, .per_sample_weights = v}));
  };
  Variables found;
  CHECK(test::bytes_allocated_by([&] { found = grad(checkpoint(bags, scales).sum(), {scales}); }) <
        10'000);
  CHECK(numbers(found) == numbers(grad(bags(scales).sum(), {scales})));
  const Variable total = checkpoint(bags, scales).sum();
  table[0] = 1;
  CHECK_THROWS_WITH_AS(total.backward(), Contains("changed in place"), Error);
}

TEST_CASE("a checkpointed function may fill a large buffer that it captured") {
  check_same([](Maybe maybe) {
    const Variable buffer = zeros({100'000});
    const Variable x = leaf({1});
    return grad(maybe([&](const Variable& v) { return sin(buffer.fill_(2) * v); }, x).sum(), {x});
  });
}
