// Autocast's scope, its cache of casts, and its place on the tape. tests/nn/autocast_test.cpp has
// the policy.

#include <functional>
#include <latch>
#include <map>
#include <optional>
#include <string>
#include <thread>

#include "tests/support/checks.hpp"

using namespace ember;
using namespace ember::test;
using V = const Variable&;

namespace {

constexpr CloseOptions exactly{.rtol = 0, .atol = 0};

Variable learned(const Variable& x) { return x.requires_grad_(); }

Variable narrow(V x) { return x.to(DType::bfloat16); }

/// What `linear` must give under Autocast, with casts made afresh.
Variable by_hand(V x, V weight, V bias = {}) {
  const Autocast off({.enabled = false});
  return linear(narrow(x), narrow(weight), bias.defined() ? narrow(bias) : bias);
}

std::int64_t casts_in(const std::function<void()>& work) {
  const Profiler profiler;
  work();
  for (const ProfileRow& row : profiler.rows()) {
    if (row.name == "to" && row.activity == Activity::forward) return row.calls;
  }
  return 0;
}

}  // namespace

TEST_CASE("Autocast nests, and ends with its scope") {
  const Variable x = ones({2, 2});
  CHECK_FALSE(is_autocast_enabled());
  {
    const Autocast mixed;
    {
      const Autocast off({.enabled = false});
      CHECK(matmul(x, x).dtype() == DType::float32);
      const Autocast again;
      CHECK(matmul(x, x).dtype() == DType::bfloat16);
    }
    CHECK_REFUSED(matmul(x, ones({3})), "cannot be multiplied");
    CHECK_REFUSED(linear(x, {}), "undefined");
    CHECK(matmul(x, x).dtype() == DType::bfloat16);
  }
  CHECK(matmul(x, x).dtype() == DType::float32);
}

TEST_CASE("Autocast refuses float16, and points to bfloat16") {
  CHECK_REFUSED(Autocast({.dtype = DType::float16}), "without loss scaling; bfloat16");
  CHECK_REFUSED(Autocast({.dtype = DType::float32}), "expected the dtype bfloat16");
  CHECK_FALSE(is_autocast_enabled());
}

TEST_CASE("a weight is cast once in a scope, whatever view or operation takes it") {
  const Variable x = narrow(randn({4, 6}));
  const Variable weight = learned(randn({6, 6}));
  const Variable constant = randn({6, 6});
  const auto use = [&] {
    CHECK(linear(x, weight).requires_grad());
    const Autocast inner;
    (void)matmul(x, weight.t());
    (void)matmul(weight, x.t());
    (void)linear(x, chunk(weight, 3)[1]);
    (void)conv1d(x.unsqueeze(2), weight.unsqueeze(2));
    (void)linear(x, constant);
    (void)matmul(x, constant);
  };
  for (int scope = 0; scope < 2; ++scope) {
    const Autocast mixed;
    CHECK(casts_in(use) == 2);
    CHECK(casts_in(use) == 0);
  }
}

TEST_CASE("views of a weight get their own elements from the cache, in any order") {
  const Variable whole = learned(randn({8, 6}));
  const Variables views{
      whole.slice(0, 2, 5),     whole.slice(0, 4, 7), whole.slice(0, 0, 3), whole,
      whole.slice(0, 0, {}, 2), whole.slice(0, 7),    whole.slice(0, 3, 3), whole[1].expand({4, 6}),
      whole.view({6, 8}).t()};
  const Variable x = eye(6);
  for (V first : views) {
    const Autocast mixed;
    (void)linear(x, first);
    for (V view : views) CHECK(check_close(linear(x, view), narrow(view).t(), exactly));
  }
}

TEST_CASE("every kind of write to a weight ends its cached cast") {
  const std::map<std::string, void (*)(nn::Linear&)> writes{
      {"a step",
       [](nn::Linear& layer) {
         layer(ones({1, 3})).sum().backward();
         optim::SGD(layer.parameters(), {.lr = 0.5}).step();
       }},
      {"a sparse step",
       [](nn::Linear& layer) {
         embedding(ints({1}), layer.weight, {.sparse = true}).sum().backward();
         optim::SparseAdam({layer.weight}, {.lr = 0.5}).step();
       }},
      {"load_state_dict",
       [](nn::Linear& layer) { layer.load_state_dict(nn::Linear(3, 2).state_dict()); }},
      {"state_dict", [](nn::Linear& layer) { layer.state_dict().at("bias") += 1; }},
      {"a view", [](nn::Linear& layer) { layer.weight.detach().t()[2] *= 3; }},
      {"indices", [](nn::Linear& layer) { layer.weight.detach()[ints({1})] = 7; }},
      {"out", [](nn::Linear& layer) { exp(ones({2, 3}), {.out = layer.weight.detach()}); }},
      {"an initialiser", [](nn::Linear& layer) { nn::init::normal_(layer.weight); }},
      {"a span", [](nn::Linear& layer) { layer.weight.detach().span<float>()[0] = 5; }},
      {"an accessor",
       [](nn::Linear& layer) { layer.weight.detach().accessor<float, 2>()[1][1] = 5; }},
      {"max_norm",
       [](nn::Linear& layer) { (void)embedding(ints({0}), layer.weight, {.max_norm = 0.01}); }},
      {"another Variable", [](nn::Linear& layer) { layer.weight = learned(randn({2, 3})); }},
      {"Module::to", [](nn::Linear& layer) {
         layer.to(DType::float64);
         layer.weight.detach() += 1;
         layer.to(DType::float32);
       }}};
  const Variable x = ones({1, 3});
  for (const auto& write : writes) {
    INFO(write.first);
    nn::Linear layer(3, 2);
    const Autocast mixed;
    const Variable before = layer(x);
    write.second(layer);
    CHECK(numbers(layer(x)) != numbers(before));
    CHECK(check_close(layer(x), by_hand(x, layer.weight, layer.bias), exactly));
  }
}

TEST_CASE("a weight that may be written unseen is cast each time") {
  const Variable x = ones({1, 2});
  const Autocast mixed;
  const auto check_follows = [&](V weight, float* element) {
    for (const float value : {2.0F, 3.0F}) {
      *element = value;
      CHECK(linear(x, weight).item() == value + 1);
    }
  };
  float own[] = {1, 1};
  check_follows(from_blob(own, {1, 2}, {.requires_grad = true}), own);

  const Variable weight = learned(ones({1, 2}));
  CHECK(linear(x, weight).item() == 2);
  {
    const Span<float> span = weight.detach().span<float>();
    check_follows(weight, span.data());
    span[0] = 4;
  }
  CHECK(linear(x, weight).item() == 5);
}

TEST_CASE("a new weight at a dead one's address gets its own cast") {
  const Variable x = ones({1, 1});
  const Autocast mixed;
  for (int i = 0; i < 100; ++i) CHECK(linear(x, full({1, 1}, 1.0 * i)).item() == i);
}

TEST_CASE("a long scope keeps neither dead weights nor old casts, and its end frees all") {
  const Variable x = randn({1, 64});
  const Variable weight = randn({64, 64});
  constexpr std::int64_t weight_bytes = 64 * 64 * 4;
  const std::int64_t before = memory_stats().bytes_in_use;
  {
    const Autocast mixed;
    for (int step = 0; step < 64; ++step) {
      (void)linear(x, weight * 2);
      (void)linear(x, weight.slice(0, step));
      (void)linear(x, weight.slice(0, 0, step));
      if (step % 16 == 0) weight += 1;
      CHECK(memory_stats().bytes_in_use - before <= 3 * weight_bytes);
    }
  }
  CHECK(memory_stats().bytes_in_use == before);
}

TEST_CASE("a cached cast is recorded as the weight and the mode are now") {
  const Variable x = ones({1, 2});
  const Variable weight = learned(ones({1, 2}));
  const Autocast mixed;
  {
    const NoGrad no_grad;
    CHECK_FALSE(linear(x, weight).requires_grad());
  }
  CHECK(numbers(grad(linear(x, weight), {weight})[0]) == Numbers{1, 1});
  CHECK_FALSE(linear(x, weight.detach()).requires_grad());
  weight.requires_grad_(false);
  CHECK_FALSE(linear(x, weight).requires_grad());
  weight.requires_grad_();
  for (int pass = 0; pass < 2; ++pass) linear(x, weight).backward();
  CHECK(numbers(weight.grad()) == Numbers{2, 2});
}

TEST_CASE("a graph keeps the cast that it used") {
  const Variable x = learned(ones({1, 1}));
  const Variable weight = full({1, 1}, 2.0);
  const Autocast mixed;
  const Variable first = linear(x, weight);
  weight += 1;
  CHECK(grad(linear(x, weight), {x})[0].item() == 3);
  CHECK(grad(first, {x})[0].item() == 2);
}

TEST_CASE("the gradients of a weight's uses add up in float32") {
  const Variable weight = learned(ones({1, 1}));
  const Autocast mixed;
  Variable total = zeros({1, 1});
  for (int use = 0; use < 1001; ++use) total = total + linear(ones({1, 1}), weight);
  total.backward();
  CHECK(weight.grad().dtype() == DType::float32);
  CHECK(weight.grad().item() == 1001);  // bfloat16 would stop at 256
}

TEST_CASE("backward runs without Autocast, also within its scope") {
  const Variable x = learned(randn({3, 3}));
  const Variable y = matmul(x, x).square().sum();
  const Variable expected = grad(y, {x}, {.retain_graph = true})[0];
  std::optional<bool> in_hook;
  x.register_hook([&](V /*g*/) { in_hook = is_autocast_enabled(); });
  const Autocast mixed;
  y.backward();
  CHECK(check_close(x.grad(), expected, exactly));
  CHECK(in_hook == false);
  CHECK_REFUSED(y.backward(), "freed");
  CHECK(is_autocast_enabled());
}

TEST_CASE("create_graph passes through the casts") {
  const Variable x = learned(randn({5, 4}));
  const Variable weight = learned(randn({3, 4}));
  const auto penalty_gradient = [&](Variable (*layer)(V, V)) {
    const Variable y = sum(tanh(layer(x, weight)), {.dtype = DType::float32});
    return grad(grad(y, {x}, {.create_graph = true})[0].square().sum(), {weight})[0];
  };
  const Variable expected = penalty_gradient([](V a, V b) { return by_hand(a, b); });
  const Autocast mixed;
  CHECK(check_close(penalty_gradient([](V a, V b) { return linear(a, b); }), expected, exactly));
}

TEST_CASE("checkpoint runs again in the mode of its first run") {
  const Variable x = learned(randn({5, 4}));
  const Variable weight = learned(randn({4, 4}));
  const auto block = [](const Variables& in) {
    const Variable h = tanh(matmul(in[0], in[1].t()));
    const Autocast off({.enabled = false});
    return tanh(matmul(h.to(DType::float32), in[1]));
  };
  for (const bool in_forward : {false, true}) {
    for (const bool in_backward : {false, true}) {
      const auto gradient = [&](bool is_checkpointed) {
        std::optional<Autocast> mode(std::in_place, AutocastOptions{.enabled = in_forward});
        const Variable y = is_checkpointed ? checkpoint(block, {x, weight}) : block({x, weight});
        mode.emplace(AutocastOptions{.enabled = in_backward});
        return grad(y.sum(), {weight})[0];
      };
      CHECK(check_close(gradient(true), gradient(false), exactly));
    }
  }
}

TEST_CASE("a rule of your own may open Autocast for its products") {
  const auto product = [](V a, V b) {
    const auto rule = [mode = is_autocast_enabled()](V g, V right) {
      const Autocast as_in_forward({.enabled = mode});
      return matmul(g, right.t());
    };
    return record("product", matmul(a.detach(), b), wrt(a, rule, b));
  };
  const Variable a = learned(randn({2, 3}));
  const Variable b = randn({3, 4});
  const Autocast mixed;
  CHECK(check_close(grad(product(a, b).sum(), {a})[0], grad(matmul(a, b).sum(), {a})[0], exactly));
}

TEST_CASE("gradcheck works under Autocast, and leaves no cast of what it puts back") {
  struct Counter : nn::Module {
    Variable& count = buffer("count", zeros({1, 1}));
    [[nodiscard]] Variable read() const { return linear(ones({1, 1}), count); }
  } counter;
  const auto function = [&](const Variables& in) {
    const Variable before = counter.read();
    counter.count += 1;
    return matmul(in[0], in[0]) * (before + counter.read());
  };
  const Autocast mixed;
  CHECK(gradcheck(function, counter,
                  {randn({2, 2}, {.dtype = DType::float64, .requires_grad = true})}));
  CHECK(counter.read().item() == 0);
}

TEST_SUITE_BEGIN("threads");

TEST_CASE("each thread has its own Autocast") {
  const Variable weight = learned(randn({8, 8}));
  const Autocast mixed;
  const Variable expected = linear(ones({8}), weight);
  Variable plain;
  Variable own;
  std::jthread([&] {
    plain = linear(ones({8}), weight);
    const Autocast also_mixed;
    own = linear(ones({8}), weight);
  }).join();
  CHECK(plain.dtype() == DType::float32);
  CHECK(check_close(own, expected, exactly));
}

TEST_CASE("two threads' caches do not keep each other's dead weight alive") {
  const Variable x = ones({256});
  const std::int64_t before = memory_stats().bytes_in_use;
  Variable weight = ones({256, 256});
  std::latch cached(3);
  std::latch dropped(1);
  std::latch evicted(3);
  std::latch measured(1);
  const auto serve = [&] {
    const Autocast mixed;
    (void)linear(x, weight);
    cached.count_down();
    dropped.wait();
    // The first may meet the other thread halfway through its own eviction.
    for (int i = 0; i < 2; ++i) (void)linear(x, ones({1, 256}));
    evicted.count_down();
    measured.wait();
  };
  const std::jthread first(serve);
  const std::jthread second(serve);
  cached.arrive_and_wait();
  weight = Variable();
  dropped.count_down();
  evicted.arrive_and_wait();
  CHECK(memory_stats().bytes_in_use - before < 256 * 256);
  measured.count_down();
}

TEST_SUITE_END();
