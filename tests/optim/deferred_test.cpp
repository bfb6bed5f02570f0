// Gradients of tables that are not built before the step.

#include "tests/support/deferred.hpp"
#include "tests/support/costs.hpp"
#include "tests/support/settings.hpp"

using namespace ember;
using namespace ember::test;

TEST_CASE("a step has the same bits whether or not the gradient was read") {
  for (const DType dtype : {DType::float64, DType::float32, DType::bfloat16}) {
    for (const int passes : {1, 2, 3, 7}) {
      for (const bool clips : {false, true})
        TableRun{.dtype = dtype, .passes = passes, .clips = clips}.check_reading_changes_nothing();
    }
  }
}

TEST_CASE("and on any number of threads, with a row that half of a batch looks up" *
          doctest::test_suite("threads")) {
  const RestoreSettings restore;
  const TableRun run{.ids = 40'000};
  for (const MakeOptimizer& make : table_optimizers()) {
    set_num_threads(1);
    const Numbers built = run.trained(make, true);
    set_num_threads(3);
    CHECK((run.trained(make, false) == built));
  }
}

TEST_CASE("backward and the step never allocate the gradient") {
  const Variable table = zeros({20'000, 64}).requires_grad_();
  optim::RowwiseAdagrad optimizer({table});
  const auto train = [&] {
    optimizer.zero_grad();
    embedding_bag(arange(20'000).reshape({100, 200}), table, {}, {.sparse = true}).sum().backward();
    optimizer.step();
  };
  train();
  const std::int64_t gradient_bytes = table.numel() * 4;
  CHECK(peak_bytes_of(train) < gradient_bytes / 3);
  CHECK(peak_bytes_of([&] { CHECK(table.grad().nnz() == 20'000); }) > gradient_bytes);
}

TEST_CASE("what a deferred gradient is made from may be overwritten") {
  std::vector<std::int64_t> ids{0, 2, 2};
  std::vector<std::int64_t> offsets{0, 1};
  std::vector<float> weights{1, 2, 3};
  std::vector<float> upstream{10, 100, 1000};
  const Variable bagged = zeros({3, 1}).requires_grad_();
  const Variable plain = zeros({3, 1}).requires_grad_();
  const Variable own = from_values({1.0F, 2.0F, 4.0F}, {3, 1});
  embedding_bag(
      from_blob(ids.data(), {3}), bagged, from_blob(offsets.data(), {2}),
      {.mode = BagMode::sum, .sparse = true, .per_sample_weights = from_blob(weights.data(), {3})})
      .backward(from_blob(upstream.data(), {2, 1}));
  embedding(from_blob(ids.data(), {3}), plain, {.sparse = true}).backward(own);
  std::ranges::fill(ids, 1);
  std::ranges::fill(offsets, 0);
  std::ranges::fill(weights, 0);
  std::ranges::fill(upstream, 0);
  own.zero_();
  optim::SGD({bagged, plain}, {.lr = 1}).step();
  CHECK(numbers(bagged) == Numbers{-10, 0, -500});
  CHECK(numbers(plain) == Numbers{-1, 0, -6});
  CHECK(numbers(bagged.grad()) == Numbers{10, 0, 500});
}

TEST_CASE("a deferred gradient mixes with any other, before it or after") {
  const Variable others[] = {sparse_zeros({3, 2}, {.sparse_dim = 2}),
                             sparse_coo(ints({1, 1}).reshape({2, 1}), full({1}, 5.0), {3, 2}),
                             sparse_coo(ints({2}).unsqueeze(0), ones({1, 2}), {3, 2}),
                             full({3, 2}, 0.5)};
  const Variable looked_up = from_values({0.0F, 0.0F, 2.0F, 2.0F, 0.0F, 0.0F}, {3, 2});
  for (const Variable& other : others) {
    for (const bool comes_first : {true, false}) {
      const Variable table = zeros({3, 2}).requires_grad_();
      if (comes_first) table.backward(other);
      embedding(ints({1, 1}), table, {.sparse = true}).sum().backward();
      if (!comes_first) table.backward(other);
      optim::SGD({table}, {.lr = 1}).step();
      CHECK(numbers(table) == numbers(-(looked_up + to_dense(other))));
      CHECK(table.grad().sparse_dim() ==
            (other.is_sparse() && other.nnz() == 0 ? 1 : other.sparse_dim()));
    }
  }
}

TEST_CASE("pending passes are folded before they pile up") {
  const Variable table = zeros({100'000, 16}).requires_grad_();
  const Variable ids = arange(2000) % 10;
  const auto accumulate = [&](int passes) {
    table.set_grad({});
    return peak_bytes_of([&] {
      for (int pass = 0; pass < passes; ++pass)
        embedding(ids, table, {.sparse = true}).sum().backward();
    });
  };
  const std::int64_t few = accumulate(6);
  CHECK(accumulate(100) <= few + 4096);
  CHECK(to_dense(table.grad()).sum().item() == 100 * 2000 * 16);
}

TEST_CASE("tables that share their elements take their steps in order") {
  const Variable first = ones({2, 1}).requires_grad_();
  const Variable second = first.detach().requires_grad_();
  embedding(ints({0}), first, {.sparse = true}).sum().backward();
  (3 * second).sum().backward();
  optim::SGD({first, second}, {.lr = 0.5, .weight_decay = 1}).step();
  CHECK(numbers(first) == Numbers{-1.5, -1.25});
}
