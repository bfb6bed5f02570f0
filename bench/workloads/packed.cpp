// Elementwise operations and reductions on large tensors.

#include "bench/workloads/common.hpp"

namespace bench {
namespace {

std::int64_t million() { return sized(1 << 20, 1 << 10); }

Tensor near_one(std::int64_t count = million()) { return uniform({count}, 0.5, 1.5); }

template <class Function>
Workload of_one(const Tensor& x, Function function) {
  return calling({x}, [=](const Tensors& in) { return function(in[0]); });
}

template <class Function>
Workload of_two(std::int64_t count, const Function& function) {
  const Tensor a = near_one(count);
  const Tensor b = near_one(count);
  return calling({a, b}, [=](const Tensors& in) { return function(in[0], in[1]); });
}

Workload add_into_existing() {
  const Tensor out = near_one(16 * million());
  return of_two(16 * million(),
                [=](const Tensor& a, const Tensor& b) { return add_into(out, a, b); });
}

Workload add_eight() {
  std::vector<Batches> terms;
  terms.reserve(8);
  for (int i = 0; i < 8; ++i) terms.emplace_back(near_one());
  return calling(terms, [](const Tensors& in) { return add_all(in); });
}

Workload broadcast_product() {
  const Tensor a = uniform({8, 6, 10, 12, 14, 3});
  const Tensor b = uniform({8, 1, 10, 1, 14, 1});
  return calling({a, b}, [](const Tensors& in) { return in[0] * in[1]; });
}

Tensor matrix() { return uniform({sized(4096, 16), 1024}); }

/// 256 MiB, which no cache holds. scripts/gpu-check measures bandwidth with it.
Tensor large() { return uniform({sized(16384, 16), 4096}); }

#define OF_ONE(input, expression) \
  [] { return of_one(input, [](const Tensor& x) { return expression; }); }
#define OF_TWO(count, expression) \
  [] { return of_two(count, [](const Tensor& a, const Tensor& b) { return expression; }); }

const Group packed{
    {"add-16m", OF_TWO(16 * million(), a + b)},
    {"add-16m-out", add_into_existing},
    {"add-1m", OF_TWO(million(), a + b)},
    {"div-1m", OF_TWO(million(), a / b)},
    {"floor-divide-1m", OF_TWO(million(), lib::floor_divide(a, b))},
    {"pow-1m", OF_TWO(million(), lib::pow(a, b))},
    {"exp-1m", OF_ONE(near_one(), lib::exp(x))},
    {"tanh-1m", OF_ONE(near_one(), lib::tanh(x))},
    {"gelu-1m", OF_ONE(near_one(), lib::gelu(x))},
    {"add-n-1m", add_eight},
    {"broadcast-6d", broadcast_product},
    {"logsumexp-rows", OF_ONE(matrix(), lib::logsumexp(x, 1))},
    {"logsumexp-columns", OF_ONE(matrix(), lib::logsumexp(x, 0))},
    {"softmax-rows", OF_ONE(matrix(), lib::softmax(x, 1))},
    {"sum-columns", OF_ONE(matrix(), x.sum(0))},
    {"copy-large", OF_ONE(large(), x.clone())},
    {"add-large", OF_TWO(64 * million(), a + b)},
    {"gelu-large", OF_ONE(large(), lib::gelu(x))},
    {"sum-rows-large", OF_ONE(large(), x.sum(1))},
    {"sum-columns-large", OF_ONE(large(), x.sum(0))},
    {"logsumexp-rows-large", OF_ONE(large(), lib::logsumexp(x, 1))},
    {"softmax-rows-large", OF_ONE(large(), lib::softmax(x, 1))},
};

}  // namespace
}  // namespace bench
