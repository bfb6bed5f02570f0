// Collections and deferred gradients.

#include "tests/support/tables.hpp"
#include "tests/cuda/against_cpu.hpp"
#include "tests/support/deferred.hpp"

using namespace ember;
using namespace ember::test;

TEST_CASE("a collection and its gradients against the CPU, with bags long enough for trees") {
  for (const BagMode mode : {BagMode::sum, BagMode::mean, BagMode::max}) {
    const auto outcome = [mode](Device device) {
      manual_seed(1);
      nn::EmbeddingBagCollection tables(varied_tables(mode));
      tables.to(device);
      const TableInputs inputs = TableInputs::drawn(varied_tables(mode, device), 6, 2, 400);
      const Variable pooled = tables(inputs.ids, inputs.offsets, inputs.weights);
      pooled.backward(randn(pooled.shape()).to(DType::float64).to(device));
      Variables results{pooled, inputs.weights[1].grad(),
                        optim::clip_grad_norm(tables.parameters(), 1, {.norm_type = 3})};
      for (const Variable& weight : tables.parameters()) results.push_back(weight.grad());
      for (Variable& result : results) result = to_dense(result.detach()).to(Device::cpu());
      return results;
    };
    check_all_close(outcome(Device::cuda()), outcome(Device::cpu()),
                    {.rtol = 1e-11, .atol = 1e-12});
  }
}

TEST_CASE("a collection on a GPU names the table with a bad id") {
  const TableConfigs configs = varied_tables(BagMode::sum, Device::cuda());
  const TableInputs inputs = TableInputs::drawn(configs, 6, 2);
  inputs.ids[2][1] = 9;
  CHECK_REFUSED(nn::EmbeddingBagCollection(configs)(inputs.ids, inputs.offsets),
                "table \"mean\": index 9 at position 1");
}

TEST_CASE("a step on a GPU has the same bits whether or not the gradient was read") {
  for (const DType dtype : {DType::float64, DType::bfloat16}) {
    for (const int passes : {1, 3})
      TableRun{.device = Device::cuda(), .dtype = dtype, .passes = passes, .clips = passes > 1}
          .check_reading_changes_nothing();
  }
  for (const MakeOptimizer& make : table_optimizers()) {
    TableRun run{.dtype = DType::float64, .passes = 2, .clips = true};
    const Variable expected = from_values(run.trained(make, false));
    run.device = Device::cuda();
    CHECK(check_close(from_values(run.trained(make, false)), expected, {.rtol = 0, .atol = 1e-9}));
  }
}

TEST_CASE("lookups of nothing, and of padding alone, move no row") {
  const Variable table = ones({3, 2}, {.device = Device::cuda()}).requires_grad_();
  optim::RowwiseAdagrad optimizer({table});
  for (const std::int64_t count : {0, 5}) {
    optimizer.zero_grad();
    embedding(full({count}, 2, {DType::int64, Device::cuda()}), table,
              {.padding_idx = 2, .sparse = true})
        .sum()
        .backward();
    CHECK(optim::clip_grad_norm({table}, 1).item() == 0);
    optimizer.step();
    CHECK(table.grad().nnz() == 0);
    CHECK(numbers(table) == Numbers(6, 1));
  }
}
