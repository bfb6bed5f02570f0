// Training steps on many embedding tables.

#include "bench/workloads/common.hpp"
#include "tables_adapter.hpp"

namespace bench {
namespace {

/// 26 tables of width 64, each with 2048 bags of 4 skewed ids, under row-wise Adagrad.
Workload tables_step(std::int64_t rows) {
  constexpr std::int64_t count = 26;
  constexpr std::int64_t length = 4;
  Tensors weights;
  std::vector<Batches> ids;
  for (std::int64_t table = 0; table < count; ++table) {
    weights.push_back(uniform({rows, Bags::width}));
    ids.emplace_back([&] {
      return tensor_of(skewed_ids(Bags::count() * length, rows), {Bags::count() * length});
    });
  }
  const Tensors offsets(count, (lib::arange(Bags::count()) * length).to(chosen_device));
  const Tensor gradient = uniform({Bags::count(), count * Bags::width});
  const auto tables = std::make_shared<RowwiseTables>(std::move(weights), 0.01);
  const auto step = [=]() mutable {
    Tensors batch;
    for (Batches& own : ids) batch.push_back(own.next());
    return tables->step(batch, offsets, gradient);
  };
  return calling(step, 4);
}

const Group tables{
    {"tables-26-rowwise", [] { return tables_step(sized(100'000, 100)); }},
    {"tables-26-rowwise-large", [] { return tables_step(sized(1'000'000, 100)); }},
};

}  // namespace
}  // namespace bench
