#include <string>

#include "framework/core/system/host.hpp"
#include "tests/distributed/support.hpp"
#include "tests/support/checks.hpp"

using namespace ember;
using namespace ember::test;
using distributed::ProcessGroup;
using distributed::ReduceOp;

TEST_CASE("a group has the ranks that were started, and they share the cores") {
  ProcessGroup group;
  const char* started = std::getenv("OMPI_COMM_WORLD_SIZE");
  CHECK(group.size() == (started == nullptr ? 1 : std::stoi(started)));
  CHECK(group.local_size() == group.size());
  CHECK(numbers(stack(group.all_gather(full({}, group.rank())))) == numbers(arange(group.size())));
  if (std::getenv("EMBER_THREADS") == nullptr)
    CHECK(get_num_threads() == std::max(1, detail::usable_cores() / group.size()));
  CHECK(group.any(group.rank() == group.size() - 1));
  CHECK(!group.any(false));
}

TEST_CASE("all_reduce combines tensors of any size, dtype and layout") {
  ProcessGroup group;
  const Device device = device_for(group);
  for (const std::int64_t columns : {1, 5, 1025, 50'001}) {
    Variables all;
    for (int rank = 0; rank < group.size(); ++rank) all.push_back(drawn(rank, {2, columns}).t());
    const Variable own = all[group.rank()].to(device);
    const Variable stacked = stack(all);
    for (const auto& [op, expected] : {std::pair{ReduceOp::sum, stacked.sum(0)},
                                       {ReduceOp::avg, stacked.mean(0)},
                                       {ReduceOp::product, prod(stacked, 0)},
                                       {ReduceOp::min, amin(stacked, 0)},
                                       {ReduceOp::max, amax(stacked, 0)}}) {
      const Variable result = group.all_reduce(own, op);
      CHECK(result.device() == device);
      CHECK(distance(result, expected) < 1e-13);
      CHECK(is_same_everywhere(result, group));
    }
    CHECK(distance(own, all[group.rank()]) == 0);
  }
  for (const DType dtype : {DType::uint8, DType::int64, DType::float16, DType::bfloat16}) {
    const Variable total = group.all_reduce(full({5000}, group.rank() + 1, {dtype, device}));
    CHECK(total.dtype() == dtype);
    CHECK(numbers(total) == Numbers(5000, group.size() * (group.size() + 1) / 2.0));
  }
  CHECK(group.all_reduce(full({}, group.rank() == 0), ReduceOp::max).item<bool>());
  CHECK(group.all_reduce(zeros({0, 3})).shape() == Shape{0, 3});
}

TEST_CASE("broadcast and all_gather carry any shape, dense or sparse") {
  ProcessGroup group;
  const Device device = device_for(group);
  const auto of_rank = [](int rank) {
    const Variable dense = relu(drawn(rank, {rank + 2, 300}));
    return rank % 2 == 0 ? to_sparse(dense) : dense;
  };
  const Variable own = of_rank(group.rank()).to(device);
  const Variables all = group.all_gather(own);
  for (int rank = 0; rank < group.size(); ++rank) {
    CHECK(all[rank].is_sparse() == (rank % 2 == 0));
    CHECK(numbers(all[rank]) == numbers(of_rank(rank)));
    CHECK(numbers(group.broadcast(own, rank)) == numbers(of_rank(rank)));
  }
}

TEST_CASE("a sum of sparse Variables stays sparse") {
  ProcessGroup group;
  const Variable own = sparse_coo(ints({7, group.rank(), 7}).unsqueeze(0), ones({3, 2}), {9, 2});
  const Variable total = group.all_reduce(own.to(device_for(group)));
  CHECK(total.nnz() == group.size() + 1);
  CHECK(numbers(to_dense(total)[7]) == Numbers(2, 2.0 * group.size()));
  CHECK_REFUSED(group.all_reduce(own, ReduceOp::max), "no sparse");
}

TEST_CASE("metrics are weighted means over the ranks, and can be reduced again") {
  ProcessGroup group;
  data::Metrics metrics;
  metrics.add("loss", group.rank(), group.rank() + 1);
  if (group.rank() == group.size() - 1) metrics.add("rare", 4);
  metrics = group.all_reduce(metrics);
  const double n = group.size();
  CHECK(metrics.mean("loss") == doctest::Approx(2 * (n - 1) / 3));
  CHECK(metrics.mean("rare") == 4);
  if (group.rank() == 0) metrics.add("rare", 8);
  CHECK(group.all_reduce(metrics).mean("rare") == doctest::Approx(6));
}

TEST_CASE("shards cover a data set once, whatever seed each rank has") {
  ProcessGroup group;
  manual_seed(group.rank());
  data::DataLoader loader(data::TensorDataset(arange(13)),
                          group.shard({.batch_size = 2, .shuffle = true}));
  Variables seen;
  for (const auto& [batch] : loader)
    seen.push_back(cat(group.all_gather(batch.slice(0, 0, loader.batch_samples()))));
  CHECK(numbers(sort(cat(seen)).values) == numbers(arange(13)));
}

TEST_CASE("bad arguments are refused") {
  CHECK_REFUSED(ProcessGroup({.timeout = 0}), "timeout");
  ProcessGroup group;
  CHECK_REFUSED(group.broadcast(ones({1}), group.size()), "outside a group");
  CHECK_REFUSED(group.all_gather({}), "undefined");
  CHECK_REFUSED(group.all_reduce(ones({1}, {.requires_grad = true})), "detach()");
  CHECK_REFUSED(group.all_reduce(arange(2), ReduceOp::avg), "takes floats");
}

TEST_CASE("ranks that are out of step all get an error, and can go on") {
  ProcessGroup group;
  if (group.size() == 1) return;
  CHECK_REFUSED(group.all_reduce(ones({group.rank() == 1 ? 3 : 2})), "float32 [3]");
  CHECK_REFUSED(group.rank() == 0 ? group.barrier() : void(group.any(true)), "out of step");
  CHECK(group.all_reduce(ones({})).item<int>() == group.size());
}
