// Pooling: large overlapping windows in one to three dimensions, and the stem of a ResNet.

#include "bench/workloads/common.hpp"
#include "pool_adapter.hpp"

namespace bench {
namespace {

using Pool = Tensor (*)(const Tensor&, const PoolWindow&);
using enum PoolFormat;

struct Problem {
  Pool pool;
  Extents shape;
  PoolWindow window;
  PoolFormat format;  ///< the one in which libtorch is faster
};

Problem line(Pool pool) { return {pool, {10, 3, sized(100'000, 200)}, {{64}}, channels_first}; }

Problem column(Pool pool) {
  return {pool,
          {10, 3, sized(100'000, 200), 1},
          {{64, 1}},
          pool == avg_pool ? channels_last : channels_first};
}

std::int64_t side() { return sized(100, 12); }

Problem image(Pool pool) { return {pool, {10, 3, side(), side()}, {{8, 8}}, channels_first}; }

Problem volume(Pool pool) {
  return {pool,
          {2, 3, side(), side(), side()},
          {{8, 8, 8}},
          pool == avg_pool ? channels_last : channels_first};
}

Problem ten_volumes(Pool pool) {
  Problem problem = volume(pool);
  problem.shape[0] = 10;
  return problem;
}

Problem stem(Pool pool) {
  return {pool, {sized(32, 1), 64, sized(112, 12), sized(112, 12)}, {{3, 3}, 2, 1}, channels_last};
}

template <Problem (*make)(Pool), Pool pool>
Workload forward() {
  const Problem problem = make(pool);
  const Tensor x = stored(uniform(problem.shape), problem.format);
  return calling({x}, [=](const Tensors& in) { return problem.pool(in[0], problem.window); });
}

template <Problem (*make)(Pool), Pool pool>
Workload train() {
  const Problem problem = make(pool);
  const auto& [kernel, stride, padding] = problem.window;
  Extents pooled = problem.shape;
  for (std::size_t axis = 0; axis < kernel.size(); ++axis) {
    pooled[axis + 2] = (pooled[axis + 2] + 2 * padding - kernel[axis]) / stride + 1;
  }
  const Tensor x = trainable(stored(uniform(problem.shape), problem.format));
  const Tensor gradient = stored(uniform(pooled), problem.format);
  const auto pass = [=](const Tensors& in) {
    clear_grad(in[0]);
    const Tensor y = problem.pool(in[0], problem.window);
    y.backward(in[1]);
    return y.detach();
  };
  return with_gradients({x}, calling({x, gradient}, pass));
}

const Group pooling{
    {"pool1d-max", forward<line, max_pool>},
    {"pool1d-max-train", train<line, max_pool>},
    {"pool1d-avg", forward<line, avg_pool>},
    {"pool1d-avg-train", train<line, avg_pool>},
    {"pool1d-as-2d-max", forward<column, max_pool>},
    {"pool1d-as-2d-max-train", train<column, max_pool>},
    {"pool1d-as-2d-avg", forward<column, avg_pool>},
    {"pool1d-as-2d-avg-train", train<column, avg_pool>},
    {"pool2d-max", forward<image, max_pool>},
    {"pool2d-max-train", train<image, max_pool>},
    {"pool2d-avg", forward<image, avg_pool>},
    {"pool2d-avg-train", train<image, avg_pool>},
    {"pool3d-max", forward<volume, max_pool>},
    {"pool3d-max-train", train<volume, max_pool>},
    {"pool3d-avg", forward<volume, avg_pool>},
    {"pool3d-avg-train", train<volume, avg_pool>},
    {"pool-stem-max", forward<stem, max_pool>},
    {"pool-stem-max-train", train<stem, max_pool>},
    {"pool-stem-avg", forward<stem, avg_pool>},
    {"pool-stem-avg-train", train<stem, avg_pool>},
    {"pool3d-max-large", forward<ten_volumes, max_pool>},
    {"pool3d-max-train-large", train<ten_volumes, max_pool>},
    {"pool3d-avg-large", forward<ten_volumes, avg_pool>},
    {"pool3d-avg-train-large", train<ten_volumes, avg_pool>},
};

}  // namespace
}  // namespace bench
