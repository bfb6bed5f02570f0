// Kernels on deferred gradients. None waits to learn how many ids are distinct: results have room
// for the most there can be, and are padded.

#include "framework/backend/common/deferred.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/reduce/radix_sort.hpp"
#include "framework/backend/cuda/rows/search.cuh"
#include "framework/backend/cuda/runtime/batch.cuh"
#include "framework/backend/cuda/vector/elements.cuh"
#include "framework/backend/cuda/vector/math.cuh"

namespace ember::detail::cuda {
namespace {

/// One group more than `capacity`. Those past the distinct ids are empty and have the key `rows`,
/// but for the last, which takes the skipped entries.
Groups padded_groups(Queue& queue, const DeferredGradient& gradient, std::int64_t capacity) {
  const Device device = queue.device();
  const std::int64_t count = gradient.ids.numel();
  const std::int64_t rows = gradient.rows;
  const std::int64_t skip = gradient.skip;
  Groups groups{Tensor::empty({1, capacity + 1}, DType::int64, device),
                Tensor::empty({capacity + 1}, DType::int64, device),
                gradient.ids.empty_like(DType::int64)};
  const Tensor scratch = Tensor::empty({3, 1, count, 1}, DType::int64, device);
  auto* const keys = scratch.data<std::int64_t>();
  auto* const starts = keys + count;
  const auto* const started = starts + count;
  const auto* const ids = gradient.ids.data<const std::int64_t>();
  auto* const order = groups.order.data<std::int64_t>();

  for_each(queue, count, [=] __device__(std::int64_t i) {
    keys[i] = ids[i] == skip ? rows : ids[i];
    order[i] = i;
  });
  radix_sort(queue, reshaped(scratch.select(0, 0), {1, count}), {bits_for(rows + 1)}, groups.order);
  for_each(queue, count, [=] __device__(std::int64_t i) {
    starts[i] = i == 0 || keys[order[i]] != keys[order[i - 1]] ? 1 : 0;
  });
  backend_for(device).cumsum(scratch.select(0, 1), false, scratch.select(0, 2));

  auto* const distinct = groups.keys.data<std::int64_t>();
  auto* const offsets = groups.offsets.data<std::int64_t>();
  for_each(queue, capacity + 1, [=] __device__(std::int64_t group) {
    const std::int64_t kept = started[count - 1] - (keys[order[count - 1]] == rows ? 1 : 0);
    const std::int64_t slot = count_less(started, count, minimum(group, kept) + 1);
    offsets[group] = slot;
    distinct[group] = slot < count ? keys[order[slot]] : rows;
  });
  return groups;
}

/// A level of a tree over powers of magnitudes. Its nodes are aligned, so zeros at the end add
/// nothing.
template <class S>
struct FoldPowers {
  static constexpr std::int64_t fan_in = 32;

  const S* from;
  std::int64_t count;
  double order;
  bool is_first;
  double* to;

  __device__ void operator()(std::int64_t node) const {
    const bool takes_max = isinf(order);
    double total = 0;
    for (std::int64_t i = node * fan_in; i < minimum((node + 1) * fan_in, count); ++i) {
      double x = abs(static_cast<double>(widen(from[i])));
      if (is_first && !takes_max) x = order == 2 ? x * x : pow(x, order);
      total = takes_max ? maximum(total, x) : total + x;
    }
    if (count <= fan_in && !takes_max) total = order == 2 ? sqrt(total) : pow(total, 1 / order);
    to[node] = total;
  }
};

template <class S>
void fold_powers(Queue& queue, const Tensor& from, double order, bool is_first, const Tensor& out) {
  const std::int64_t nodes = ceil_div(from.numel(), FoldPowers<S>::fan_in);
  const Tensor to = nodes == 1 ? out : Tensor::empty({nodes}, DType::float64, queue.device());
  for_each(queue, nodes,
           FoldPowers<S>{from.data<const S>(), from.numel(), order, is_first, to.data<double>()});
  if (nodes > 1) fold_powers<double>(queue, to, order, false, out);
}

/// In units of two bytes, of which every id and float has a whole number.
struct CopyUnits {
  const std::uint16_t* from;
  std::uint16_t* to;

  __device__ void operator()(std::int64_t i) const { to[i] = from[i]; }
};

}  // namespace

DeferredGradient CudaBackend::reduce_by_id(const DeferredGradient& gradient) {
  const std::int64_t capacity = std::min(gradient.ids.numel(), gradient.rows);
  const Tensor sums = Tensor::empty({capacity + 1, gradient.upstream.size(1)},
                                    gradient.upstream.dtype(), queue_.device());
  Tensor ids = gradient.ids;
  if (capacity > 0) {
    const Groups groups = padded_groups(queue_, gradient, capacity);
    const GatherTask task = gather_for(gradient, groups);
    gather_reduce(task.plan, task.table, sums);
    ids = groups.keys.select(0, 0);
  }
  return DeferredGradient::reduced(gradient.rows, ids.narrow(0, 0, capacity),
                                   sums.narrow(0, 0, capacity));
}

void CudaBackend::padded_norm(const Tensor& elements, double order, const Tensor& out) {
  dispatch_floating("padded_norm", elements.dtype(),
                    [&]<class S>() { fold_powers<S>(queue_, elements, order, true, out); });
}

void CudaBackend::copy_all(std::span<const Tensor> from, std::span<const Tensor> to) {
  Batch<CopyUnits> batch;
  for (std::size_t i = 0; i < from.size(); ++i) {
    batch.add(from[i].numel() * size_of(from[i].dtype()) / 2,
              {from[i].data<const std::uint16_t>(), to[i].data<std::uint16_t>()});
  }
  batch.run(queue_);
}

}  // namespace ember::detail::cuda
