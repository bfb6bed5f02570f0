#include <algorithm>
#include <atomic>
#include <functional>
#include <thread>

#include "tests/support/gradients.hpp"

namespace ember::test {
namespace {

constexpr int threads = 4;
constexpr int rounds = 200;
constexpr double passes = threads * rounds;

void repeat_on_threads(const std::function<void(int round)>& job) {
  std::vector<std::jthread> running;
  for (int thread = 0; thread < threads; ++thread) {
    running.emplace_back([&] {
      for (int round = 0; round < rounds; ++round) job(round);
    });
  }
}

TEST_SUITE_BEGIN("threads");

TEST_CASE("grad mode and anomaly mode belong to one thread") {
  const Variable x = leaf({0});
  const NoGrad no_grad;
  const DetectAnomaly detecting;
  std::jthread([&] { CHECK((x / x).requires_grad()); }).join();
  CHECK_FALSE((x * x).requires_grad());
}

TEST_CASE("graphs on several threads accumulate into shared parameters") {
  const Variable w = leaf({1, 2});
  const Variable table = leaf({0, 0, 0, 0});
  std::atomic<int> hook_calls = 0;
  w.register_hook([&](V) { ++hook_calls; });
  w.register_post_accumulate_grad_hook([&](V) { ++hook_calls; });
  repeat_on_threads([&](int round) {
    const Variable y = w * w;
    y[0] += w[1];
    y.sum().backward();
    table.backward(sparse_vector({round % 4}, {4}));
    CHECK(numbers(w.grad())[0] >= 2);
  });
  CHECK(numbers(w.grad()) == Numbers{2 * passes, 5 * passes});
  CHECK(numbers(table.grad()) == Numbers(4, passes));
  CHECK(hook_calls == 2 * passes);
}

TEST_CASE("threads share a retained graph, and a view that is out of date") {
  const Variable w = leaf({1, 2});
  const Variable base = w.clone();
  const Variable view = base[1];
  base *= w;
  repeat_on_threads([&](int) { CHECK(slope(view * view, w) == Numbers{0, 32}); });
}

TEST_CASE("of the threads that free one graph, exactly one gets through it") {
  const Variable w = leaf({3});
  Variables losses;
  for (int round = 0; round < rounds; ++round) losses.push_back(w * w);
  std::atomic<int> refused = 0;
  repeat_on_threads([&](int round) {
    try {
      losses[round].backward();
    } catch (const Error&) {
      ++refused;
    }
  });
  CHECK(refused == passes - rounds);
  CHECK(numbers(w.grad()) == Numbers{6 * rounds});
}

TEST_CASE("stepping, clipping and clearing may run beside a backward") {
  for (int round = 0; round < rounds; ++round) {
    Variables weights;
    for (int i = 0; i < 20; ++i) weights.push_back(leaf({1}));
    // Its rules save nothing, so backward does not read what the step writes.
    const Variable total = add_n(weights).sum();
    optim::Adam optimizer(weights);
    std::jthread other([&] { total.backward(); });
    optimizer.step();
    (void)optim::clip_grad_norm(weights, 1e9);
    optim::clip_grad_value(weights, 1e9);
    other.join();
    CHECK(std::ranges::all_of(weights, [](V weight) { return weight.grad().item() == 1; }));
    other = std::jthread([&] { total.backward(); });
    optimizer.zero_grad({.set_to_none = false});
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace ember::test
