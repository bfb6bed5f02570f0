// Steps whose checks and shapes depend on the data.

#include "tests/compile/twins.hpp"

namespace ember::test {
namespace {

template <class Optimizer>
void check_bags(const nn::EmbeddingBagOptions& options, bool clips, int passes = 1) {
  const CompileStats stats = Twin::check([&](Twin& twin) {
    nn::EmbeddingBag table(50, 8, options);
    Optimizer optimizer(table.parameters(), {.lr = 0.5});
    const auto step = twin.step([&](const Variables& in) {
      optimizer.zero_grad();
      Variable loss;
      for (int pass = 0; pass < passes; ++pass) {
        loss = square(table(in[0] * (pass + 1) % 50, in[1]) - 1).sum();
        loss.backward();
      }
      if (clips) optim::clip_grad_norm(table.parameters(), 0.7);
      optimizer.step();
      return loss;
    });
    for (int i = 0; i < 14; ++i) {
      const Variable ids = randint(0, i % 5 == 4 ? 1 : 5 + 3 * i, {12});  // at times all padding
      step({ids, ints({0, i % 4, 7})});
      twin.note(table);
    }
  });
  CHECK(stats.replays == 10);
}

TEST_CASE("steps on bags replay, whichever ids repeat") {
  for (const bool sparse : {true, false}) {
    for (const bool clips : {true, false}) {
      for (const BagMode mode : {BagMode::sum, BagMode::mean, BagMode::max}) {
        CAPTURE(sparse);
        CAPTURE(clips);
        check_bags<optim::SGD>({.mode = mode, .sparse = sparse, .padding_idx = 0}, clips);
        check_bags<optim::Adam>({.mode = mode, .sparse = sparse}, clips, 2);
      }
      check_bags<optim::Adagrad>({.max_norm = 2.5, .sparse = sparse}, clips);
      check_bags<optim::RowwiseAdagrad>({.sparse = sparse}, clips, 6);
    }
  }
}

TEST_CASE("a collection replays, and so does a recurrent layer with any lengths") {
  const CompileStats stats = Twin::check([](Twin& twin) {
    nn::EmbeddingBagCollection tables(
        {{"a", 30, 4}, {"b", 9, 2, {.max_norm = 1.0, .mode = BagMode::mean}}});
    nn::GRU gru(6, 5);
    optim::RowwiseAdagrad of_tables(tables.parameters());
    optim::Adam of_gru(gru.parameters());
    const auto step = twin.step([&](const Variables& in) {
      of_tables.zero_grad();
      of_gru.zero_grad();
      const Variable pooled = tables({in[0], in[1]}, {in[2], Variable()});
      const Variable loss = square(gru(pooled.reshape({3, 2, 6}), {.lengths = in[3]}).output).sum();
      loss.backward();
      optim::clip_grad_norm(tables.parameters(), 0.01);
      of_tables.step();
      of_gru.step();
      return loss;
    });
    for (int i = 0; i < 14; ++i) {
      step({randint(0, 30, {10}), randint(0, 9, {6, 2}), ints({0, i % 3, 3, 3, 8, 9}),
            randint(0, 4, {2})});
      twin.note(tables);
      twin.note(gru);
    }
  });
  CHECK(stats.replays == 10);
}

TEST_CASE("tied embeddings, indexing and every loss replay") {
  const CompileStats stats = Twin::check([](Twin& twin) {
    nn::Embedding words(20, 4);
    optim::AdamW optimizer(words.parameters());
    const auto step = twin.step([&](const Variables& in) {
      optimizer.zero_grad();
      const Variable logits = linear(words(in[0]) + words.weight[in[1]], words.weight);
      const Variable hot = one_hot(in[1], 20).to(logits.dtype());
      const Variable loss = cross_entropy(logits, in[1], {.ignore_index = 3}) +
                            nll_loss(log_softmax(logits, -1), in[1]) +
                            binary_cross_entropy(sigmoid(logits), hot) +
                            binary_cross_entropy_with_logits(logits, hot) + mse_loss(logits, hot) +
                            gather(logits, 1, in[0].unsqueeze(1)).mean();
      loss.backward();
      optimizer.step();
      return loss;
    });
    for (int i = 0; i < 7; ++i) {
      step({randint(0, 20, {9}), randint(0, 20, {9})});
      twin.note(words);
    }
  });
  CHECK(stats.replays == 4);
}

TEST_CASE("a bad label throws the usual error, and leaves what the eager call leaves") {
  for (const bool zeroes_first : {true, false}) {
    const CompileStats stats = Twin::check([&](Twin& twin) {
      const Classifier model;
      optim::Adam optimizer(model.parameters());
      const auto step = twin.step([&](const Variables& in) {
        if (zeroes_first) optimizer.zero_grad();
        const Variable loss = cross_entropy(model(in[0]), in[1]);
        if (!zeroes_first) optimizer.zero_grad();
        loss.backward();
        optimizer.step();
        return loss;
      });
      for (int i = 1; i <= 20; ++i) {
        const Variables batch = Classifier::batch();
        if (i % 4 == 0) {
          batch[1][2] = 3;
          CHECK_REFUSED(step(batch), "cross_entropy");
        } else {
          step(batch);
        }
        twin.note(model);
      }
    });
    CHECK(stats.replays >= 10);
  }
}

TEST_CASE("a guard undoes the writes that it depends on") {
  const CompileStats stats = Twin::check([](Twin& twin) {
    nn::Embedding table(10, 4, {.max_norm = 1.0});
    const Variable total = zeros({4});
    const NoGrad no_grad;
    const auto step = twin.step([&](const Variables& in) {
      total += table(in[0]).sum(0) / 1000;
      return binary_cross_entropy(sigmoid(total) * in[1], full({4}, 0.5));
    });
    for (int i = 1; i <= 7; ++i) {
      table.weight *= 3;
      const Variable ids = randint(0, 10, {3});
      if (i == 5) {
        CHECK_REFUSED(step({ids, full({}, 9.0)}), "from 0 to 1");
      } else if (i == 6) {
        CHECK_REFUSED(step({ids + 10, full({}, 1.0)}), "embedding");
      } else {
        step({ids, full({}, 1.0)});
      }
      twin.note(total);
      twin.note(table);
    }
  });
  CHECK(stats.replays == 2);
}

TEST_CASE("sparse gradients of gather, and of a table that is a view, replay") {
  const CompileStats stats = Twin::check([](Twin& twin) {
    const Variable scores = randn({4, 6}).requires_grad_();
    const Variable table = randn({3, 6}).t().detach().requires_grad_();
    optim::Adagrad optimizer({scores, table}, {.lr = 0.1});
    const auto step = twin.step([&](const Variables& in) {
      optimizer.zero_grad();
      const Variable picked = gather(scores, 1, in[0], {.sparse_grad = true});
      (embedding(in[0], table, {.sparse = true}).sum(-1) * picked).sum().backward();
      optimizer.step();
      return Variables{scores, table};
    });
    for (int i = 0; i < 7; ++i) step({randint(0, 6, {4, 3})});
  });
  CHECK(stats.replays == 4);
}

TEST_CASE("a guard undoes writes to a large cache without a copy of it") {
  const Variable cache = zeros({4096, 512});
  const auto step = compile([&](const Variables& in) {
    cache[in[0]] = in[1];
    return bernoulli(cache.slice(0, 0, 8).sum(0));
  });
  for (int i = 0; i < 5; ++i) (void)step({ints({i}), full({1, 512}, 0.125)});
  CHECK_REFUSED(step({ints({2}), full({1, 512}, 9.0)}), "bernoulli");
  CHECK(numbers(cache.slice(0, 0, 6).select(1, 7)) == Numbers{0.125, 0.125, 9, 0.125, 0.125, 0});
  CHECK(step.stats().replays == 2);
  CHECK(step.packed_bytes() < 20'000);
}

TEST_CASE("a guard undoes a write by an index that has changed since") {
  const CompileStats stats = Twin::check([](Twin& twin) {
    const Variable cache = full({8, 2}, 0.0625);
    const auto step = twin.step([&](const Variables& in) {
      const Variable place = in[0] + 1;
      cache.scatter_add_(0, place, in[1]);
      place += 1;
      return bernoulli(cache.sum(0) + place / 1000);
    });
    for (int i = 0; i < 5; ++i) step({full({1, 2}, i), full({1, 2}, 0.0625)});
    CHECK_REFUSED(step({full({1, 2}, 2), full({1, 2}, 9.0)}), "bernoulli");
    twin.note(cache);
  });
  CHECK(stats.replays == 2);
}

TEST_CASE("ids that the function captured are checked again when they change") {
  const Variable table = randn({5, 2});
  const Variable ids = ints({1, 2});
  const auto step = compile([&](const Variables& in) { return embedding(ids, table) + in[0]; });
  for (int i = 0; i < 5; ++i) (void)step({ones({2})});
  ids[0] = std::int64_t{1} << 40;
  CHECK_REFUSED(step({ones({2})}), "embedding");
  ids[0] = 4;
  CHECK(check_close(step({ones({2})}), table[ids] + 1, bit_for_bit));
  CHECK(step.stats().replays == 3);
}

TEST_CASE("data that go another way run eagerly, and for good get a program of their own") {
  const CompileStats stats = Twin::check([](Twin& twin) {
    const auto step = twin.step([](const Variables& in) { return Variable(in[0][in[1]]); });
    for (int i = 0; i < 24; ++i) step({randn({5, 2}), ints({1, i == 5 || i >= 10 ? -1 : 2})});
  });
  CHECK(stats.replays >= 12);
}

}  // namespace
}  // namespace ember::test
