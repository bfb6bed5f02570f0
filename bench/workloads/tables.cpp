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
  std::vector<Batches> inputs;  // the ids of each table, then the offsets and the gradient
  for (std::int64_t table = 0; table < count; ++table) {
    weights.push_back(uniform({rows, Bags::width}));
    inputs.emplace_back([&] {
      return tensor_of(skewed_ids(Bags::count() * length, rows), {Bags::count() * length});
    });
  }
  inputs.emplace_back((lib::arange(Bags::count()) * length).to(chosen_device));
  inputs.emplace_back(uniform({Bags::count(), count * Bags::width}));
  const auto tables = std::make_shared<RowwiseTables>(std::move(weights), 0.01);
  const auto step = [=](const Tensors& in) {
    return tables->step(Tensors(in.begin(), in.begin() + count), Tensors(count, in[count]),
                        in.back());
  };
  return calling(inputs, step, {.compared_calls = 4});
}

const Group tables{
    {"tables-26-rowwise", [] { return tables_step(sized(100'000, 100)); }},
    {"tables-26-rowwise-large", [] { return tables_step(sized(1'000'000, 100)); }},
};

}  // namespace
}  // namespace bench
