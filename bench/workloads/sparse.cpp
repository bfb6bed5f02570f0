// Sparse training steps and the sparse algebra.

#include "bench/workloads/common.hpp"

namespace bench {
namespace {

/// As many skewed rows as a batch of bags looks up.
struct SkewedRows {
  std::int64_t count = Bags::count() * Bags::length;

  Batches ids{[this] { return tensor_of(skewed_ids(count, Bags::usual_rows()), {1, count}); }};
  Tensor values = uniform({count, Bags::width});
};

Tensor summed_rows(const Tensor& ids, const Tensor& values) {
  return coalesced(ids, values, {Bags::usual_rows(), Bags::width});
}

Workload coalescing() {
  const SkewedRows rows;
  return calling({rows.ids, rows.values},
                 [](const Tensors& in) { return summed_rows(in[0], in[1]); });
}

Workload adding() {
  const SkewedRows rows;
  std::size_t made = 0;
  const Batches terms([&] { return summed_rows(rows.ids[made++], rows.values); });
  const Batches even([&] { return terms[2 * made++]; });
  const Batches odd([&] { return terms[2 * made++ + 1]; });
  return calling({even, odd}, [](const Tensors& in) { return in[0] + in[1]; });
}

Workload multiplying() {
  const std::int64_t side = sized(100'000, 100);
  const std::int64_t entries = 10 * side;
  const Tensor indices = tensor_of(uniform_ids(2 * entries, side), {2, entries});
  const Tensor matrix = for_products(coalesced(indices, uniform({entries}), {side, side}));
  const Tensor dense = uniform({side, 64});
  return calling({dense}, [=](const Tensors& in) { return lib::matmul(matrix, in[0]); });
}

const Group sparse{
    {"bag-mean-sgd", [] { return bag_step<SGD>(BagMode::mean); }},
    {"bag-max-sgd", [] { return bag_step<SGD>(BagMode::max); }},
    {"bag-sum-adagrad", [] { return bag_step<Adagrad>(BagMode::sum); }},
    {"sparse-coalesce", coalescing},
    {"sparse-add", adding},
    {"sparse-matmul", multiplying},
    {"bag-sum-sgd-large", [] { return bag_step<SGD>(BagMode::sum, 10 * Bags::usual_rows()); }},
    {"bag-sum-adagrad-large",
     [] { return bag_step<Adagrad>(BagMode::sum, 10 * Bags::usual_rows()); }},
};

}  // namespace
}  // namespace bench
