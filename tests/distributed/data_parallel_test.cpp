#include <chrono>
#include <cmath>
#include <thread>

#include "tests/distributed/support.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/warnings.hpp"

using namespace ember;
using namespace ember::test;
using distributed::DataParallel;
using distributed::ProcessGroup;

namespace {

/// Puts each parameter into a bucket of its own.
constexpr distributed::DataParallelOptions tiny_buckets{.bucket_cap_mb = 1e-9};

struct Weights : nn::Module {
  Variable& a;
  Variable& b;
  Variable& c;

  explicit Weights(Device device, const Shape& shape = {4, 3, 2})
      : a(parameter("a", drawn(1, shape).to(device))),
        b(parameter("b", drawn(2, {4, 3, 2}).to(device))),
        c(parameter("c", drawn(3, {5}).to(DType::float32).to(device))) {}
};

double mean_rank(const ProcessGroup& group) { return (group.size() - 1) / 2.0; }

}  // namespace

TEST_CASE("every rank starts with rank 0's parameters and buffers") {
  ProcessGroup group;
  const auto make = [&](int seed) {
    manual_seed(seed);
    nn::Sequential model(nn::Linear(3, 4), nn::BatchNorm1d(4));
    static_cast<void>(model(randn({5, 3})));
    model.to(device_for(group));
    return model;
  };
  nn::Sequential model = make(group.rank());
  const DataParallel parallel(model, group);
  for (const auto& [key, value] : make(0).state_dict())
    CHECK(numbers(model.state_dict().at(key)) == numbers(value));

  const Variable x = drawn(group.rank(), {6, 3}).to(DType::float32).to(device_for(group));
  model(x).square().sum().backward();
  for (const Variable& buffer : model.buffers()) CHECK(is_same_everywhere(buffer, group));
}

TEST_CASE("a compiled step that exchanges gradients runs eagerly, and says so") {
  ProcessGroup group;
  Weights model(device_for(group));
  const DataParallel parallel(model, group);
  const Warnings warnings;
  const auto step = compile([&](const Variables& in) {
    model.zero_grad();
    (model.c * in[0]).sum().backward();
  });
  for (int i = 0; i < 6; ++i) {
    step({full({}, 1.0 * i * group.rank(), {.device = device_for(group)})});
    CHECK(numbers(model.c.grad())[0] == doctest::Approx(i * mean_rank(group)));
  }
  CHECK(warnings.only("between ranks") == (group.size() > 1));
  CHECK((step.stats().replays == 0) == (group.size() > 1));
}

TEST_CASE("a compiled backward replays within no_sync, and only there") {
  ProcessGroup group;
  Weights model(device_for(group));
  const Warnings warnings;
  const auto backward = compile([&](const Variables& in) {
    model.zero_grad();
    (model.c * in[0]).sum().backward();
  });
  const auto gradient_at = [&](int i) {
    backward({full({}, 1.0 * i * group.rank(), {.device = device_for(group)})});
    return numbers(model.c.grad())[0];
  };
  // Neither these programs nor those of an earlier DataParallel suit the next one.
  for (int i = 0; i < 5; ++i) CHECK(gradient_at(i) == i * group.rank());
  for (int round = 0; round < 2; ++round) {
    DataParallel parallel(model, group);
    const std::int64_t replays = backward.stats().replays;
    for (int i = 0; i < 5; ++i) {
      const auto local = parallel.no_sync();
      CHECK(gradient_at(i) == i * group.rank());
      parallel.synchronize();
      CHECK(numbers(model.c.grad())[0] == doctest::Approx(i * mean_rank(group)));
    }
    CHECK(backward.stats().replays > replays);
    {
      int calls = 0;
      const auto local = parallel.no_sync();
      HookHandle hook = model.c.register_hook([&](const Variable& g) { return ++calls, g; });
      gradient_at(1);
      hook.remove();
      CHECK(calls == 1);
    }
    if (round == 1) CHECK(gradient_at(2) == doctest::Approx(2 * mean_rank(group)));
  }
}

TEST_CASE("a sparse table's compiled backward replays within no_sync") {
  ProcessGroup group;
  const Device device = device_for(group);
  nn::Embedding table(100, 2, {.sparse = true, .device = device});
  DataParallel parallel(table, group);
  const auto backward = compile([&](const Variables& in) {
    table.zero_grad();
    table(in[0]).sum().backward();
  });
  for (int i = 0; i < 8; ++i) {
    const auto local = parallel.no_sync();
    backward({full({3}, i + 10 * group.rank(), {DType::int64, device})});
    parallel.synchronize();
    const Variable gradient = to_dense(table.weight.grad());
    CHECK(gradient.sum().item<double>() == doctest::Approx(6));
    CHECK(numbers(gradient[i])[0] == doctest::Approx(3.0 / group.size()));
  }
  CHECK(backward.stats().replays > 0);
}

TEST_CASE("a compiled backward goes on replaying between the calls that exchange") {
  ProcessGroup group;
  Weights model(device_for(group));
  DataParallel parallel(model, group);
  const Warnings warnings;
  const auto backward = compile([&](const Variables& in) {
    model.zero_grad();
    (model.c * in[0]).sum().backward();
  });
  for (int i = 0; i < 24; ++i) {
    const bool is_local = i % 4 != 3;
    const auto local = parallel.no_sync(is_local);
    backward({full({}, 1.0 * i * group.rank(), {.device = device_for(group)})});
    CHECK(numbers(model.c.grad())[0] ==
          doctest::Approx(i * (is_local ? group.rank() : mean_rank(group))));
  }
  CHECK(backward.stats().replays >= 10);
}

TEST_CASE("under Autocast, ranks average float32 gradients and stay equal") {
  ProcessGroup group;
  const auto make = [&](int seed) {
    manual_seed(seed);
    nn::Sequential model(nn::Linear(3, 4), nn::Tanh(), nn::Linear(4, 2));
    model.to(device_for(group));
    return model;
  };
  const auto input = [&](int rank) {
    return drawn(rank, {6, 3}).to(DType::float32).to(device_for(group));
  };
  const Autocast mixed;
  nn::Sequential model = make(group.rank());
  static_cast<void>(model(input(0)));  // caches the weights that rank 0's are about to replace
  const DataParallel parallel(model, group, tiny_buckets);
  model(input(group.rank())).square().sum().backward();

  nn::Sequential alone = make(0);
  for (int rank = 0; rank < group.size(); ++rank) alone(input(rank)).square().sum().backward();
  for (std::size_t i = 0; i < model.parameters().size(); ++i) {
    const Variable gradient = model.parameters()[i].grad();
    CHECK(check_close(gradient, alone.parameters()[i].grad() / group.size()));
    CHECK(is_same_everywhere(gradient, group));
  }
}

TEST_CASE("ranks whose models differ are told which parameter does") {
  ProcessGroup group;
  if (group.size() == 1) return;
  Weights model({}, group.rank() == 1 ? Shape{7} : Shape{8});
  CHECK_REFUSED(DataParallel(model, group),
                "rank 0 has the parameter \"a\" (float64 [8] on the CPU), where rank 1 has the "
                "parameter \"a\" (float64 [7]");
  nn::Linear layer(2, 2, {.bias = group.rank() == 1});
  CHECK_REFUSED(DataParallel(layer, group),
                "nothing more, where rank 1 has the parameter \"bias\"");
}

TEST_CASE("any mix of missing, zero-filled, sparse and dense gradients ends with the same bits") {
  ProcessGroup group;
  const Device device = device_for(group);
  Weights model(device);
  DataParallel parallel(model, group);
  enum Kind { missing, zero_filled, by_rows, by_pairs, by_elements, dense, kinds };
  const auto gradient = [](int kind, int rank) -> Variable {
    const Variable values = relu(drawn(rank, {4, 3, 2})) * (arange(4) != rank).view({4, 1, 1});
    if (kind == missing) return {};
    if (kind == zero_filled) return sparse_zeros({4, 3, 2}, {3 - rank % 3, DType::float64});
    return kind == dense ? values : to_sparse(values, kind - zero_filled);
  };
  for (int mix = 0; mix < static_cast<int>(std::pow(int{kinds}, group.size())); ++mix) {
    CAPTURE(mix);
    Variable expected = zeros({4, 3, 2}, {DType::float64});
    int fullest = missing;
    for (int rank = 0, rest = mix; rank < group.size(); ++rank, rest /= kinds) {
      const Variable theirs = gradient(rest % kinds, rank);
      if (theirs.defined()) expected = expected + to_dense(theirs) / group.size();
      if (rank == group.rank()) model.a.set_grad(theirs.defined() ? theirs.to(device) : theirs);
      fullest = std::max(fullest, rest % kinds);
    }
    parallel.synchronize();
    const Variable mean = model.a.grad();
    REQUIRE(mean.defined() == (fullest != missing));
    CHECK(!model.b.grad().defined());
    if (fullest == missing) continue;
    CHECK(mean.is_sparse() == (fullest != dense));
    if (fullest == zero_filled) CHECK(mean.nnz() == 0);
    if (fullest > zero_filled && fullest < dense) CHECK(mean.sparse_dim() == fullest - zero_filled);
    CHECK(distance(mean, expected) < 1e-15);
    CHECK(is_same_everywhere(mean, group));
  }
}

TEST_CASE("traffic follows the rows that were touched, not the table") {
  ProcessGroup group;
  const auto traffic = [&](std::int64_t rows, std::int64_t touched) {
    nn::Embedding table(rows, 16, {.sparse = true, .device = device_for(group)});
    const DataParallel parallel(table, group);
    const Variable ids = repeat(arange(touched) + group.rank(), {3}).to(device_for(group));
    table(ids).sum().backward();
    table.zero_grad();
    const std::int64_t before = group.bytes_sent();
    table(ids).sum().backward();
    CHECK(table.weight.grad().nnz() == touched + group.size() - 1);
    return group.bytes_sent() - before;
  };
  const std::int64_t few = traffic(100, 10);
  CHECK(traffic(20'000, 10) == few);
  CHECK(traffic(100, 30) - few == 20 * (16 * 4 + 8) * (group.size() - 1));
}

TEST_CASE("a parameter that only some ranks use counts as zeros on the others") {
  ProcessGroup group;
  for (const auto& options : {tiny_buckets, {}}) {
    Weights model(device_for(group));
    DataParallel parallel(model, group, options);
    (group.rank() == 0 ? model.a.sum() + model.c.sum() : model.a.sum() * 2).backward();
    CHECK(model.a.grad().mean().item<double>() == doctest::Approx(2 - 1.0 / group.size()));
    CHECK(!model.b.grad().defined());
    CHECK(model.c.grad().mean().item<double>() == doctest::Approx(1.0 / group.size()));

    group.rank() == 0 ? model.b.sum().backward() : parallel.synchronize();
    CHECK(model.b.grad().mean().item<double>() == doctest::Approx(1.0 / group.size()));
  }
}

TEST_CASE("no_sync sends nothing, and the next exchange averages all that gathered") {
  ProcessGroup group;
  Weights model(device_for(group));
  DataParallel parallel(model, group);
  const std::int64_t before = group.bytes_sent();
  for (int i = 0; i < 2; ++i) {
    const DataParallel::NoSync local = parallel.no_sync();
    (model.a.sum() * group.rank()).backward();
  }
  CHECK(group.bytes_sent() == before);
  CHECK(model.a.grad().mean().item<double>() == 2 * group.rank());
  const auto not_local = parallel.no_sync(false);
  model.b.sum().backward();
  CHECK(model.a.grad().mean().item<double>() == doctest::Approx(2 * mean_rank(group)));
}

TEST_CASE("a bucket leaves while backward is still running") {
  ProcessGroup group;
  if (group.size() == 1) return;
  nn::Sequential model(nn::Linear(2, 600), nn::Linear(600, 600));
  model.to(device_for(group));
  const DataParallel parallel(model, group);
  const Variable hidden = model.at<nn::Linear>(0)(ones({1, 2}, {.device = device_for(group)}));
  const std::int64_t enough = group.bytes_sent() + 600 * 600 * 4;
  bool has_left = false;
  hidden.register_hook([&](const Variable& /*gradient*/) {
    for (int i = 0; i < 60'000 && group.bytes_sent() < enough; ++i)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    has_left = group.bytes_sent() >= enough;
  });
  model.at<nn::Linear>(1)(hidden).sum().backward();
  CHECK(has_left);
}

TEST_CASE("a gradient that changes after its bucket has left is sent again") {
  ProcessGroup group;
  Weights model(device_for(group));
  const DataParallel parallel(model, group, tiny_buckets);
  const Variable inner = model.a * 1;
  inner.register_hook([&](const Variable& /*gradient*/) {
    const EnableGrad recording;
    for (int i = 0; i < group.rank() + 1; ++i) model.c.sum().backward();
  });
  inner.sum().backward();
  CHECK(model.c.grad().mean().item<double>() == doctest::Approx(1 + mean_rank(group)));
}

TEST_CASE("a parameter that thaws later is averaged too, and none after the end") {
  ProcessGroup group;
  Weights model(device_for(group));
  model.c.requires_grad_(false);
  {
    const DataParallel parallel(model, group, tiny_buckets);
    CHECK(!model.c.requires_grad());
    (model.c.requires_grad_().sum() * group.rank()).backward();
    CHECK(model.c.grad().mean().item<double>() == doctest::Approx(mean_rank(group)));
  }
  (model.a.sum() * group.rank()).backward();
  CHECK(model.a.grad().mean().item<double>() == group.rank());
}

TEST_CASE("when backward throws on one rank it throws on all, and the next one works") {
  ProcessGroup group;
  if (group.size() == 1) return;
  Weights model(device_for(group));
  const DataParallel parallel(model, group, tiny_buckets);
  const auto loss = [&](bool fails) {
    const Variable inner = model.a * group.rank();
    inner.register_hook([=](const Variable& /*gradient*/) {
      if (fails) throw Error("a faulty hook");
    });
    return inner.sum() + model.b.sum() + model.c.sum();
  };
  const bool is_faulty = group.rank() == 1;
  CHECK_REFUSED(loss(is_faulty).backward(),
                is_faulty ? "a faulty hook" : "rank 1 is at an exception in backward");
  const Variable early = loss(false);  // it fails before any parameter has a gradient
  early.register_hook([&](const Variable& /*gradient*/) {
    if (is_faulty) throw Error("an early fault");
  });
  CHECK_REFUSED(early.backward(), is_faulty ? "an early fault" : "an exception in backward");
  CHECK_REFUSED(model.a.square().sum().backward({.create_graph = true}), "create_graph");
  model.zero_grad();
  loss(false).backward();
  CHECK(model.a.grad().mean().item<double>() == doctest::Approx(mean_rank(group)));
}

TEST_CASE("two models exchange their gradients in one backward, in either order") {
  ProcessGroup group;
  Weights first(device_for(group));
  Weights second(device_for(group));
  const DataParallel one(first, group, tiny_buckets);
  const DataParallel other(second, group, tiny_buckets);
  const auto loss_of = [&](const Weights& model) { return model.c.sum() * group.rank(); };
  const Variable earlier = loss_of(group.rank() == 0 ? first : second);
  (earlier + loss_of(group.rank() == 0 ? second : first)).backward();
  for (const Weights* model : {&first, &second})
    CHECK(model->c.grad().mean().item<double>() == doctest::Approx(mean_rank(group)));
}

TEST_CASE("a replaced buffer is followed, and a replaced parameter is refused") {
  ProcessGroup group;
  if (group.size() == 1) return;
  nn::BatchNorm1d norm(2, {.device = device_for(group)});
  const DataParallel parallel(norm, group);
  norm.running_mean = norm.running_mean + (group.rank() + 1);
  norm.weight.sum().backward();
  CHECK(numbers(norm.running_mean) == Numbers{1, 1});
  norm.bias = zeros_like(norm.bias).requires_grad_();
  CHECK_REFUSED((norm.weight + norm.bias).sum().backward(), "a parameter was replaced");
}

TEST_CASE("a hook's change to a gradient is averaged, and one to a parameter is refused") {
  ProcessGroup group;
  if (group.size() == 1) return;
  Weights model(device_for(group));
  const DataParallel parallel(model, group, tiny_buckets);
  const std::int64_t before = group.bytes_sent();
  const Variable late = model.a * 1;
  late.register_hook([&](const Variable& /*gradient*/) {
    // Once the opening and the elements have left, the other thread no longer reads the gradient.
    while (group.bytes_sent() < before + (192 + 20) * (group.size() - 1)) std::this_thread::yield();
    model.c.grad() *= group.rank();
  });
  (late.sum() + model.c.sum()).backward();
  CHECK(model.c.grad().mean().item() == doctest::Approx(mean_rank(group)));

  model.b.register_post_accumulate_grad_hook([](const Variable& b) { b.detach() -= b.grad(); });
  CHECK_REFUSED(model.b.sum().backward(), "changed during backward");
}
