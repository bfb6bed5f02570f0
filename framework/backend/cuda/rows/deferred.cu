// Norms and copies of deferred gradients.

#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/runtime/batch.cuh"
#include "framework/backend/cuda/vector/elements.cuh"
#include "framework/backend/cuda/vector/math.cuh"

namespace ember::detail::cuda {
namespace {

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
