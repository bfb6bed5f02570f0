// What the host asks of the GPU, as the emulator counts it.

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
  CHECK(many.downloads == 1);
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
