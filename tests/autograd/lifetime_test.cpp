// What the tape holds, and when it lets go.

#include <pthread.h>

#include <functional>

#include "framework/core/memory.hpp"
#include "framework/ops/math.hpp"
#include "tests/support/gradients.hpp"

namespace ember::test {
namespace {

constexpr std::int64_t length = 1 << 14;
constexpr std::int64_t block = length * sizeof(double);

/// Counts the large tensors that have come to life since its start.
class Blocks {
 public:
  [[nodiscard]] std::int64_t alive() const {
    return (memory_stats().bytes_in_use - start_) / block;
  }

 private:
  std::int64_t start_ = memory_stats().bytes_in_use;
};

void run_on_small_stack(std::function<void()> job) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  REQUIRE(pthread_attr_setstacksize(&attributes, 1 << 20) == 0);
  const auto start = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  pthread_t thread{};
  REQUIRE(pthread_create(&thread, &attributes, start, &job) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST_CASE("saved values are released as backward passes them") {
  const Variable x = ones({length}, doubles).requires_grad_();
  const Blocks blocks;
  std::vector<std::int64_t> alive;
  Variable y = x;
  for (int i = 0; i < 4; ++i) {
    y = sqrt(y);
    y.register_hook([&](V) { alive.push_back(blocks.alive()); });
  }
  y = (y * 2).sum();
  CHECK(blocks.alive() == 4);

  // One block more is the gradient on its way.
  (void)grad(y, {x}, {.retain_graph = true});
  CHECK(alive == std::vector<std::int64_t>{5, 5, 5, 5});
  alive.clear();
  y.backward();
  CHECK(alive == std::vector<std::int64_t>{5, 4, 3, 2});
  CHECK(blocks.alive() == 1);
}

TEST_CASE("nothing is saved for an input that wants no gradient") {
  const Variable x = ones({length}, doubles).requires_grad_();
  const Variable factor = ones({length}, doubles);
  const Blocks blocks;
  const Variable y = ((x + 1) * factor).sum();
  CHECK(blocks.alive() == 0);
}

TEST_CASE("create_graph leaves no cycle behind") {
  const Blocks blocks;
  {
    const Variable x = ones({length}, doubles).requires_grad_();
    const Variable y = exp(x.view({2, -1}));
    y.retain_grad();
    const Variable z = y.clone();
    z[0] *= z[1];
    (z * y).sum().backward({.create_graph = true});
    (x.grad() * y.grad().flatten()).sum().backward({.create_graph = true});
    CHECK(blocks.alive() > 4);
  }
  CHECK(blocks.alive() == 0);
}

TEST_CASE("a graph one million nodes deep runs and is freed on a 1 MB stack") {
  for (const bool with_backward : {false, true}) {
    run_on_small_stack([&] {
      const Variable x = leaf({1});
      const Blocks blocks;
      // The far end of the tape is all that holds this block.
      Variable y = (x * ones({length}, doubles)).slice(0, 0, 1).clone();
      CHECK(blocks.alive() == 1);
      for (int i = 0; i < 400'000; ++i) y = abs(y);
      for (int i = 0; i < 100'000; ++i) y[0] += 1;  // three nodes each
      for (int i = 0; i < 300'000; ++i) y = y.view({1});
      if (with_backward) CHECK(numbers(grad(y, {x})[0]) == Numbers{1});
      y = Variable();
      CHECK(blocks.alive() == 0);
    });
  }
}

TEST_CASE("a reference to an updated temporary keeps it alive") {
  const Blocks blocks;
  const auto fresh = [] { return ones({length}, doubles); };
  const auto& wanted = fresh().requires_grad_();
  const auto& copied = fresh().copy_(constant({2}));
  const auto& filled = fresh().fill_(3);
  const auto& zeroed = fresh().zero_();
  const auto& added = fresh() += 4;
  const auto& subtracted = fresh() -= 4;
  const auto& multiplied = fresh() *= 6;
  auto& divided = fresh() /= 4;  // NOLINT(*-qualified-auto): released programs may write this
  CHECK(blocks.alive() == 8);
  CHECK(numbers(stack({wanted, copied, filled, zeroed, added, subtracted, multiplied, divided})
                    .select(1, 0)) == Numbers{1, 2, 3, 0, 5, -3, 6, 0.25});
  CHECK(&wanted.requires_grad_() == &wanted);
}

}  // namespace
}  // namespace ember::test
