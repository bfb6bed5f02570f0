// Compiled steps that run as CUDA graphs, beside eager ones.

#include "tests/compile/twins.hpp"

namespace ember::test {
namespace {

/// How many calls of the twin's compiled function launched a graph; -1 for the eager twin.
int graph_calls(const Twin& twin) {
  const std::string listing = twin.listing();
  if (listing.empty()) return -1;
  const std::size_t end = listing.find(" calls ran ");
  REQUIRE_MESSAGE(end != std::string::npos, listing);
  return std::stoi(listing.substr(listing.rfind(' ', end - 1)));
}

void check_graph_calls(const Twin& twin, int expected) {
  if (const int calls = graph_calls(twin); calls >= 0) CHECK(calls == expected);
}

Variables on_gpu(Variables batch) {
  for (Variable& part : batch) part = part.to(Device::cuda());
  return batch;
}

TEST_CASE("a graph follows rates, step counts and random state, and spares what the caller keeps") {
  for (const bool keeps_gradients : {false, true}) {
    Twin::check([&](Twin& twin) {
      Classifier model;
      model.to(Device::cuda());
      optim::AdamW optimizer(model.parameters());
      const auto step = twin.step(model.step_with(optimizer));
      Variables kept;
      for (int call = 1; call <= 12; ++call) {
        optimizer.set_lr(0.1 / call);
        const Variables batch = on_gpu(Classifier::batch());
        kept.push_back(step(batch)[0].detach());
        if (call % 3 == 0) kept.push_back(batch[0]);
        if (keeps_gradients) kept.push_back(model.head.weight.grad());
      }
      for (const Variable& earlier : kept) twin.note(earlier);
      twin.note(model);
      check_graph_calls(twin, 8);  // all from the fourth, but for the check at the eighth
    });
  }
}

TEST_CASE("a graph takes uploads, sparse tables, attention with dropout, clipping and a download") {
  Twin::check([](Twin& twin) {
    const Device gpu = Device::cuda();
    nn::Embedding words(20, 8, {.device = gpu});
    nn::EmbeddingBag bags(20, 8, {.sparse = true, .device = gpu});
    const Variables parameters = {words.weight, bags.weight};
    optim::Adagrad optimizer(parameters, {.lr_decay = 0.1});
    const auto step = twin.step([&](const Variables& in) {
      optimizer.zero_grad();
      const Variable x = words(in[0].to(gpu).slice(1, 0, 3)).unsqueeze(1);
      const Variable mixed = scaled_dot_product_attention(x, x, x, {.dropout_p = 0.5});
      const Variable logits = mixed.sum({1, 2}) + bags(randint(0, 20, {4, 2}, {.device = gpu}));
      const Variable loss = cross_entropy(logits, in[1].to(gpu));
      loss.backward();
      optim::clip_grad_norm(parameters, 0.1);
      optimizer.step();
      return loss.to(Device::cpu());
    });
    for (int call = 1; call <= 7; ++call) step({randint(0, 20, {4, 5}), randint(0, 8, {4})});
    twin.note(words);
    twin.note(bags.weight);
    check_graph_calls(twin, 4);
  });
}

TEST_CASE("ids that are bad or not known take the list, and the graph goes on afterwards") {
  Twin::check([](Twin& twin) {
    Classifier model;
    model.to(Device::cuda());
    optim::SGD optimizer(model.parameters(), {.lr = 0.1, .momentum = 0.9});
    const auto step = twin.step(model.step_with(optimizer), {.check_every = 1000});
    for (int call = 1; call <= 14; ++call) {
      Variables batch = on_gpu(Classifier::batch());
      if (call == 10) batch[1] = batch[1] * 1;
      if (call == 12) twin.note(model);
      step(batch);
    }
    check_graph_calls(twin, 9);
  });

  const Device gpu = Device::cuda();
  const Variable table = randn({4, 3}, {.device = gpu});
  const Variable ids = zeros({5}, {DType::int64, gpu});
  // It reads the ids that the call before left, and then replaces them.
  const auto look_up = compile([&](const Variables& in) {
    const Variable found = softmax(softmax(softmax(embedding(ids, table), 0), 1), 0);
    ids.copy_(in[0]);
    return softmax(softmax(found, 1), 0);
  });
  const auto call_with = [&](std::int64_t id) {
    return look_up({full({5}, id, {DType::int64, gpu})});
  };
  for (int call = 0; call < 5; ++call) {
    ids.fill_(1);
    (void)call_with(call < 4 ? 2 : 9);
  }
  CHECK(look_up.stats().replays == 2);
  CHECK_REFUSED(embedding(ids, table), "index 9");
  CHECK_REFUSED(call_with(2), "index 9");
}

TEST_CASE("a graph writes to inputs that move, and knows the ids that it returns") {
  Twin::check([](Twin& twin) {
    const Device gpu = Device::cuda();
    const Variable table = randn({6, 6}, {.device = gpu});
    const auto step = twin.step([&](const Variables& in) {
      Variable scores = embedding(in[0], table);
      for (int layer = 0; layer < 4; ++layer) scores = softmax(matmul(scores, table), 1);
      in[1] += scores;
      return argmax(in[1], 1);
    });
    const Variable totals = zeros({8, 3, 6}, {.device = gpu});
    Variable ids = arange(3, {.device = gpu});
    for (int call = 1; call <= 7; ++call) ids = step({ids, totals[call]})[0];
    twin.note(totals);
    check_graph_calls(twin, 4);
  });
}

TEST_CASE("a graph takes an empty parameter, and inputs of odd sizes that keep moving") {
  Twin::check([](Twin& twin) {
    const Device gpu = Device::cuda();
    const Variable weight = randn({3}, {.device = gpu}).requires_grad_();
    const Variable nothing = zeros({0, 8}, {.device = gpu}).requires_grad_();
    optim::Adam optimizer({weight, nothing});
    const auto step = twin.step([&](const Variables& in) {
      optimizer.zero_grad();
      const Variable loss = where(in[1], weight * in[0], in[2]).sum() + nothing.sum();
      loss.backward();
      optimizer.step();
      return loss.detach();
    });
    std::vector<Variables> kept;
    for (int call = 1; call <= 7; ++call)
      step(kept.emplace_back(on_gpu({randn({3}), randn({3}) > 0, randn({3})})));
    twin.note(weight);
    check_graph_calls(twin, 4);
  });
}

TEST_CASE("a graph's workspaces count as planned, and make room for a real run") {
  const Device gpu = Device::cuda();
  const Variable keys = randn({1000}, {.device = gpu});
  const auto in_use = [&] { return memory_stats(gpu).bytes_in_use; };
  std::int64_t in_real_run = 0;
  const auto sorted = compile([&](const Variables& in) {
    in_real_run = in_use();
    return argsort(in[0]);
  });
  const std::int64_t before = in_use();
  for (int call = 1; call <= 7; ++call) (void)sorted({keys});
  CHECK(sorted.planned_bytes() > 8 * keys.numel());
  CHECK(in_use() - before >= sorted.planned_bytes());
  (void)sorted({keys});  // a check
  CHECK(in_real_run == before);
}

TEST_CASE("a check that fails after a graph undoes it") {
  Twin::check([](Twin& twin) {
    Classifier model;
    model.to(Device::cuda());
    optim::SGD optimizer(model.parameters(), {.lr = 0.1});
    const auto step = twin.step([&](const Variables& in) {
      optimizer.zero_grad();
      const Variable loss = cross_entropy(model(in[0]), in[1]);
      loss.backward();
      optim::clip_grad_norm(model.parameters(), 1, {.error_if_nonfinite = true});
      optimizer.step();
      return loss;
    });
    for (int call = 1; call <= 6; ++call) step(on_gpu(Classifier::batch()));
    const Variables batch = on_gpu(Classifier::batch());
    CHECK_REFUSED(step({batch[0] / 0.0, batch[1]}), "cannot be clipped");
    twin.note(model);
    check_graph_calls(twin, 4);
  });
}

}  // namespace
}  // namespace ember::test
