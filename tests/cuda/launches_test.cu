// What the host asks of the GPU, as the emulator counts it.

#include "tests/emulator/vendor/calls.hpp"
#include "tests/support/deferred.hpp"
#include "tests/support/tables.hpp"

using namespace ember;
using namespace ember::test;

TEST_CASE("a collection's launches and waits do not grow with its tables") {
  const auto counted = [](int count) {
    TableConfigs configs;
    for (int i = 0; i < count; ++i)
      configs.push_back({std::to_string(i),
                         20,
                         1 + i,
                         {.mode = static_cast<BagMode>(i % 3), .device = Device::cuda()}});
    const nn::EmbeddingBagCollection tables(configs);
    TableInputs inputs = TableInputs::drawn(configs, 8, 1);
    for (Variable& weights : inputs.weights)
      weights = weights.defined() ? weights.detach() : weights;
    emulator::counts() = {};
    tables(inputs.ids, inputs.offsets, inputs.weights).sum().backward();
    return emulator::counts();
  };
  const emulator::Counts few = counted(6);
  const emulator::Counts many = counted(30);
  CHECK(few.launches > 0);
  CHECK(many.launches == few.launches);
  CHECK(many.waits == 0);
}

TEST_CASE("neither clipping nor the step waits to learn how many ids are distinct") {
  for (const MakeOptimizer& make : table_optimizers()) {
    const Variable table = ones({1000, 4}, {.device = Device::cuda()}).requires_grad_();
    const auto optimizer = make({table});
    for (const std::int64_t ids : {30, 1200, 30, 30})
      embedding(randint(0, 9, {ids}, {.device = Device::cuda()}), table, {.sparse = true})
          .sum()
          .backward();
    emulator::counts() = {};
    optim::clip_grad_norm({table}, 1);
    optimizer->step();
    CHECK(emulator::counts().downloads == 0);
    CHECK(table.grad().nnz() <= 9);
    CHECK(emulator::counts().downloads > 0);
  }
}

TEST_CASE("the launches of clipping and of a step do not grow with the parameters") {
  for (const MakeOptimizer& make : table_optimizers()) {
    const auto launches = [&](int count) {
      Variables all;
      for (int i = 0; i < count; ++i) {
        all.push_back(ones({3, 1 + 9 * i}, {.device = Device::cuda()}).requires_grad_());
        all.back().set_grad(ones_like(all.back()));
      }
      const auto optimizer = make(all);
      optimizer->step();  // makes the states
      emulator::counts() = {};
      optimizer->step();
      CHECK(emulator::counts().launches == 1);
      optim::clip_grad_norm(all, 1);
      optim::clip_grad_value(all, 1);
      return emulator::counts().launches;
    };
    CHECK(launches(2) == launches(12));
  }
}

TEST_CASE("the launches of a step do not grow with the tables, which share one sort") {
  for (const MakeOptimizer& make : table_optimizers()) {
    const auto launches = [&](int count) {
      TableConfigs configs;
      for (int i = 0; i < count; ++i)
        configs.push_back({std::to_string(i),
                           15,
                           1 + i,
                           {.mode = static_cast<BagMode>(i % 3), .device = Device::cuda()}});
      const nn::EmbeddingBagCollection tables(configs);
      const TableInputs inputs = TableInputs::drawn(configs, 4, 1);
      const auto optimizer = make(tables.parameters());
      tables(inputs.ids, inputs.offsets).sum().backward();
      optimizer->step();
      emulator::counts() = {};
      emulator::vendor_calls().clear();
      optimizer->step();
      CHECK(emulator::vendor_calls()["cubSortPairs"].count == 1);
      CHECK(emulator::vendor_calls()["cubSortPairs"].last["bits"] == (count == 4 ? 6 : 8));
      return emulator::counts().launches;
    };
    CHECK(launches(4) == launches(12));
  }
}
