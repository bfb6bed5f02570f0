#include <algorithm>

#include "framework/distributed/sharding/placement.hpp"
#include "tests/data/files.hpp"
#include "tests/distributed/support.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/costs.hpp"
#include "tests/support/tables.hpp"
#include "tests/support/warnings.hpp"

using namespace ember;
using namespace ember::test;
using distributed::ShardedEmbeddingBagCollection;

namespace {

/// Tables, a gain on their per-sample weights, and a head.
template <class Tables>
struct Ranker : nn::Module {
  template <class... Group>
  explicit Ranker(const TableConfigs& all, Group&... group)
      : configs(all),
        tables(child<Tables>("tables", all, group...)),
        gain(parameter("gain", ones({}, {DType::float64}))),
        head(child("head", nn::Linear(tables.embedding_dim(), 1, {.dtype = DType::float64}))) {
    to(all[0].options.device);
  }

  Variable loss(TableInputs inputs) const {
    for (Variable& weights : inputs.weights)
      weights = weights.defined() ? gain * weights.detach() : weights;
    return square(head(tanh(tables(inputs.ids, inputs.offsets, inputs.weights))) - 1);
  }

  TableConfigs configs;
  Tables& tables;
  Variable& gain;
  nn::Linear& head;
};

using WholeRanker = Ranker<nn::EmbeddingBagCollection>;
using ShardedRanker = Ranker<ShardedEmbeddingBagCollection>;

/// Ranks have batches of different sizes. That of the last is all padding in step 1, and empty in
/// step 2.
TableInputs batch_for(const TableConfigs& configs, int step, int rank, int ranks) {
  const bool is_last = rank == ranks - 1 && ranks > 1;
  TableInputs inputs =
      TableInputs::drawn(configs, is_last && step == 2 ? 0 : 9 + rank, 100 * step + rank);
  for (std::size_t i = 0; is_last && step == 1 && i < configs.size(); ++i) {
    const std::int64_t rows = configs[i].num_embeddings;
    inputs.ids[i].fill_((configs[i].options.padding_idx.value_or(0) + rows) % rows);
  }
  return inputs;
}

TableInputs all_batches(const TableConfigs& configs, int step, int ranks) {
  TableInputs all = batch_for(configs, step, 0, ranks);
  for (int rank = 1; rank < ranks; ++rank) {
    const TableInputs next = batch_for(configs, step, rank, ranks);
    for (std::size_t i = 0; i < configs.size(); ++i) {
      all.offsets[i] = cat({all.offsets[i], next.offsets[i] + all.ids[i].numel()});
      all.ids[i] = cat({all.ids[i], next.ids[i]});
      if (all.weights[i].defined()) all.weights[i] = cat({all.weights[i], next.weights[i]});
    }
  }
  return all;
}

/// Returns the gradients' norm.
double train_step(const nn::Module& model, optim::Optimizer& optimizer, const Variable& loss) {
  optimizer.zero_grad();
  loss.backward();
  const double norm = optim::clip_grad_norm(model.parameters(), 0.5).item();
  optimizer.step();
  return norm;
}

void check_same_model(const ShardedRanker& sharded, const WholeRanker& whole, int rank,
                      double tolerance) {
  for (const nn::EmbeddingBagConfig& table : whole.configs) {
    const std::vector<std::int64_t> bounds = sharded.tables.row_bounds(table.name);
    const Variable expected =
        whole.tables[table.name].weight.slice(0, bounds[rank], bounds[rank + 1]);
    CHECK_MESSAGE(check_close(sharded.tables[table.name].weight.detach(), expected.detach(),
                              {.rtol = 0, .atol = tolerance}),
                  table.name);
  }
  CHECK(distance(sharded.gain, whole.gain) <= tolerance);
  CHECK(distance(sharded.head.weight, whole.head.weight) <= tolerance);
}

}  // namespace

TEST_CASE("tables are placed whole where they fit, and no rank holds much more than its share") {
  using Bounds = std::vector<std::vector<std::int64_t>>;
  CHECK(detail::place_tables(std::vector<Shape>{{10, 4}, {20, 2}}, 2) ==
        Bounds{{0, 10, 10}, {0, 0, 20}});
  CHECK(detail::place_tables(std::vector<Shape>{{100, 1}, {20, 1}}, 2) ==
        Bounds{{0, 40, 100}, {0, 20, 20}});
  CHECK(detail::place_tables(std::vector<Shape>(3, {80, 1}), 2)[2] ==
        std::vector<std::int64_t>{0, 40, 80});
  CHECK(detail::place_tables(std::vector<Shape>{{0, 4}}, 2) == Bounds{{0, 0, 0}});
  for (const auto& [ranks, expected] : {std::pair(8, 32), std::pair(64, 88)}) {
    std::int64_t owners = 0;
    std::vector<std::int64_t> held(ranks);
    for (const auto& bounds : detail::place_tables(std::vector<Shape>(26, {100'000, 64}), ranks)) {
      CHECK(bounds.back() == 100'000);
      owners += std::ssize(detail::owners_of(bounds));
      for (int rank = 0; rank < ranks; ++rank) held[rank] += bounds[rank + 1] - bounds[rank];
    }
    CHECK(owners == expected);
    CHECK(std::ranges::max(held) <= 2'600'000 / ranks + 4);
  }
}

TEST_CASE("sharded tables end as one process's do, in every mode") {
  distributed::ProcessGroup group;
  for (const BagMode mode : {BagMode::sum, BagMode::mean, BagMode::max}) {
    const TableConfigs configs = varied_tables(mode, device_for(group));
    manual_seed(5);
    WholeRanker whole(configs);
    manual_seed(5 + group.rank());
    ShardedRanker sharded(configs, group);
    const Warnings warnings;
    const distributed::DataParallel parallel(sharded, group);
    check_same_model(sharded, whole, group.rank(), 0);
    if (group.size() > 1) CHECK(sharded.tables["huge"].weight.size(0) < 1003);

    // Equal maxima in different shards must go to the first id.
    for (const Variable& weight : {whole.tables["huge"].weight, sharded.tables["huge"].weight})
      weight.detach().copy_(round(weight.detach()));
    optim::RowwiseAdagrad of_whole(whole.parameters(), {.lr = 0.1});
    optim::RowwiseAdagrad of_sharded(sharded.parameters(), {.lr = 0.1});
    for (int step = 0; step < 5; ++step) {
      const double norm =
          train_step(whole, of_whole,
                     whole.loss(all_batches(configs, step, group.size())).sum() / group.size());
      CHECK(norm > 0.5);
      const TableInputs own = batch_for(configs, step, group.rank(), group.size());
      CHECK(std::abs(train_step(sharded, of_sharded, sharded.loss(own).sum()) - norm) < 1e-10);
    }
    check_same_model(sharded, whole, group.rank(), 1e-10);
    CHECK(warnings.count() == 0);
  }
}

TEST_CASE("a checkpoint passes between sharded tables and whole ones") {
  distributed::ProcessGroup group;
  const Folder own;
  const TableConfigs configs = varied_tables(BagMode::mean, device_for(group));
  const TableInputs all = all_batches(configs, 0, group.size());
  const TableInputs mine = batch_for(configs, 0, group.rank(), group.size());
  manual_seed(1);
  ShardedRanker first(configs, group);
  optim::Adam of_first(first.parameters());
  const distributed::DataParallel parallel(first, group);
  train_step(first, of_first, first.loss(mine).sum());
  distributed::save_checkpoint({{"model", first}, {"optimizer", of_first}}, own / "sharded", group);

  WholeRanker whole(configs);
  optim::Adam of_whole(whole.parameters());
  const io::Parts whole_parts = {{"model", whole}, {"optimizer", of_whole}};
  distributed::load_checkpoint(whole_parts, own / "sharded", group);
  check_same_model(first, whole, group.rank(), 0);
  io::save_checkpoint(whole_parts, own / "whole");
  train_step(whole, of_whole, whole.loss(all).sum() / group.size());

  for (const bool each_reads : {false, true}) {
    ShardedRanker resumed(configs, group);
    optim::Adam of_resumed(resumed.parameters());
    const distributed::DataParallel resumed_parallel(resumed, group);
    const io::Parts parts = {{"model", resumed}, {"optimizer", of_resumed}};
    each_reads ? io::load_checkpoint(parts, own / "whole")
               : distributed::load_checkpoint(parts, own / "whole", group);
    train_step(resumed, of_resumed, resumed.loss(mine).sum());
    check_same_model(resumed, whole, group.rank(), 1e-10);
  }

  StateDict copy = first.state_dict();
  for (auto& [key, value] : copy) value = value.clone();
  first.load_state_dict(whole.state_dict());
  check_same_model(first, whole, group.rank(), 0);
  first.load_state_dict(copy);
  CHECK(numbers(first.tables["huge"].weight) ==
        numbers(copy.at("tables.embedding_bags.huge.weight")));
  if (group.size() == 1) return;
  CHECK_REFUSED(io::save_checkpoint({{"model", first}}, own / "part"), "is sharded");
  CHECK_REFUSED(io::save_safetensors(copy, own / "part"), "is sharded");
  CHECK_REFUSED(whole.load_state_dict(copy), "does not fit");
  CHECK_REFUSED(distributed::save_checkpoint({{"model", first}}, own / "absent/run", group),
                "absent/run");
}

TEST_CASE("no rank holds a whole table to make, save or load it") {
  distributed::ProcessGroup group;
  const Folder own;
  constexpr std::int64_t bytes = std::int64_t{100'000} * 64 * 4;
  const std::int64_t peak = peak_bytes_of([&] {
    ShardedEmbeddingBagCollection tables({{"one", 100'000, 64}}, group);
    const Variable weight = tables["one"].weight.detach();
    const double before = weight.sum().item();
    distributed::save_checkpoint({{"tables", tables}}, own / "run", group);
    weight.zero_();
    distributed::load_checkpoint({{"tables", tables}}, own / "run", group);
    CHECK(weight.sum().item() == before);
  });
  CHECK(peak < bytes / group.size() + bytes / 6);
}

TEST_CASE("a mistake with sharded tables on one rank is an error on all, after which they go on") {
  distributed::ProcessGroup group({.timeout = 60});
  if (group.size() == 1) return;
  const bool errs = group.rank() == 1;
  const TableConfigs configs = varied_tables(BagMode::sum, device_for(group));
  CHECK_REFUSED(ShardedEmbeddingBagCollection({{"a", 4, 2}, {"b", errs ? 5 : 4, 2}}, group),
                "from \"b\" on");
  ShardedRanker model(configs, group);
  const distributed::DataParallel parallel(model, group);
  const auto inputs = [&] { return batch_for(configs, 0, group.rank(), group.size()); };

  const TableInputs bad = inputs();
  if (errs) bad.ids[4][0] = 1003;
  CHECK_REFUSED(model.loss(bad), "table \"huge\": index 1003");
  CHECK_REFUSED(errs ? group.barrier() : (void)model.loss(inputs()), "out of step");
  {
    const EnableGrad mode(!errs);
    CHECK_REFUSED(model.loss(inputs()), "the ranks differ");
  }
  const Variable loss = model.loss(inputs()).sum();
  if (errs) loss.register_hook([](const Variable&) { throw Error("an exception in backward"); });
  CHECK_REFUSED(loss.backward(), "an exception in backward");
  CHECK_REFUSED(model.tables["huge"](bad.ids[0], bad.offsets[0]), "through its collection");

  model.zero_grad();
  model.loss(inputs()).sum().backward();
  CHECK(is_same_everywhere(model.head.weight.grad(), group));
}

TEST_CASE(
    "ranks that use different collections, or differentiate different lookups, are out of step") {
  distributed::ProcessGroup group({.timeout = 60});
  if (group.size() == 1) return;
  const bool errs = group.rank() == 1;
  const ShardedEmbeddingBagCollection teacher({{"a", 96, 4}}, group);
  const ShardedEmbeddingBagCollection student({{"a", 96, 4}}, group);
  const Variables ids{ints({1, 90}).unsqueeze(0)};
  CHECK_REFUSED((errs ? teacher : student)(ids), "out of step");
  const Variable first = student(ids);
  const Variable second = student(ids);
  CHECK_REFUSED((errs ? first : second).sum().backward(), "out of step");
  CHECK(numbers(student(ids)) == numbers(first));
}

TEST_CASE("what is made from a shard is saved whole, or refused") {
  distributed::ProcessGroup group;
  const Folder own;
  const ShardedEmbeddingBagCollection tables({{"a", 96, 4}}, group);
  const Variable weight = tables["a"].weight.detach();
  Variable average = zeros_like(weight).to(DType::float64);
  average += weight;
  distributed::save_checkpoint({{"average", average}}, own / "run", group);
  average.zero_();
  distributed::load_checkpoint({{"average", average}}, own / "run", group);
  CHECK(numbers(average) == numbers(weight));
  io::save_safetensors({{"first", group.broadcast(weight)}}, own / "first");
  if (group.size() == 1) return;
  CHECK_REFUSED(
      distributed::save_checkpoint({{"tables", tables}, {"half", weight / 2}}, own / "run", group),
      "half differs between the ranks");
}

TEST_CASE("initialisers give a shard its part of the whole table, or refuse it") {
  distributed::ProcessGroup group;
  const ShardedEmbeddingBagCollection tables({{"a", 97, 3}}, group);
  const Variable weight = tables["a"].weight;
  const Variable whole = empty({97, 3});
  for (const Variable& x : {weight, whole}) {
    manual_seed(2);
    nn::init::xavier_uniform_(x);
  }
  CHECK(numbers(cat(group.all_gather(weight.detach()))) == numbers(whole));
  if (group.size() > 1) CHECK_REFUSED(nn::init::trunc_normal_(weight), "sharded");
}

TEST_CASE("max_norm on a table that every rank holds gets a warning") {
  distributed::ProcessGroup group;
  nn::Embedding table(4, 2, {.max_norm = 1});
  const distributed::DataParallel parallel(table, group);
  const Warnings warnings;
  (void)table(ints({1}));
  CHECK(warnings.only("drift apart") == (group.size() > 1));
}
