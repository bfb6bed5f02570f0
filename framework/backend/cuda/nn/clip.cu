// The kernels of gradient clipping. Each takes all the tensors of a dtype in one launch.

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/reduce/block_reduce.cuh"
#include "framework/backend/cuda/runtime/batch.cuh"
#include "framework/backend/cuda/vector/elements.cuh"
#include "framework/backend/cuda/vector/math.cuh"

namespace ember::detail::cuda {
namespace {

template <class Body>
void for_each_float_type(const Body& body) {
  body.template operator()<Float16>();
  body.template operator()<BFloat16>();
  body.template operator()<float>();
  body.template operator()<double>();
}

Chunks chunks_of(const Tensor& tensor) {
  return Chunks(ceil_div(tensor.numel() * size_of(tensor.dtype()), sizeof(Packet<float>)));
}

/// A norm of positive order, as a reduction in float64.
struct PositiveNorm {
  double order;

  [[nodiscard]] __device__ double term(double x) const {
    return order == 2 ? x * x : order == 1 || isinf(order) ? abs(x) : pow(abs(x), order);
  }
  __device__ double operator()(double a, double b) const {
    return isinf(order) ? maximum(a, b) : a + b;
  }
  [[nodiscard]] __device__ double finish(double total) const {
    return order == 2 ? sqrt(total) : order == 1 || isinf(order) ? total : pow(total, 1 / order);
  }
};

/// Reduces each chunk of a tensor.
template <class S>
struct PartialNorms {
  const S* elements;
  std::int64_t count;
  Chunks chunks;
  PositiveNorm norm;
  double* partials;

  __device__ void operator()(std::int64_t chunk) const {
    double total = 0;
    chunks.for_each_item(chunk, [&](std::int64_t packet) {
      const std::int64_t first = packet * lanes_of<S>;
      const WidePacket<S> x = load_wide(elements + first, count - first);
#pragma unroll
      for (int i = 0; i < lanes_of<S>; ++i)
        total = norm(total, norm.term(i < count - first ? x[i] : 0));
    });
    total = block_x_reduce(total, norm);
    if (threadIdx.x == 0) partials[chunk] = total;
  }
};

/// Combines a tensor's partial results, in one block.
struct FinishNorm {
  const double* partials;
  std::int64_t count;
  PositiveNorm norm;
  double* out;

  __device__ void operator()(std::int64_t /*block*/) const {
    double total = 0;
    for (std::int64_t i = threadIdx.x; i < count; i += default_block_size)
      total = norm(total, partials[i]);
    total = block_x_reduce(total, norm);
    if (threadIdx.x == 0) *out = norm.finish(total);
  }
};

/// Multiplies a tensor by `*factor`, or without one clamps it.
template <class S>
struct ScaleOrClamp {
  using T = Widened<S>;

  const S* from;
  S* to;
  std::int64_t count;
  Chunks chunks;
  const T* factor;
  T limit;

  __device__ void operator()(std::int64_t chunk) const {
    const ScaleOrClamp own = *this;
    const T scale = factor != nullptr ? *factor : 1;
    chunks.for_each_item(chunk, [&](std::int64_t packet) {
      const std::int64_t first = packet * lanes_of<S>;
      WidePacket<S> x = load_wide(own.from + first, own.count - first);
#pragma unroll
      for (T& lane : x.lane)
        lane = own.factor != nullptr ? lane * scale : minimum(maximum(lane, -own.limit), own.limit);
      store(x, own.to + first, own.count - first);
    });
  }
};

/// `alone(i)` takes the tensors that are not contiguous.
template <class Alone>
void scale_or_clamp(Queue& queue, std::span<const Tensor> from, const Tensor& factor, Scalar limit,
                    std::span<const Tensor> to, const Alone& alone) {
  for_each_float_type([&]<class S>() {
    using T = Widened<S>;
    BlockBatch<ScaleOrClamp<S>> batch;
    for (std::size_t i = 0; i < from.size(); ++i) {
      if (from[i].dtype() != dtype_of<S>) continue;
      if (!from[i].is_contiguous() || !to[i].is_contiguous()) {
        alone(i);
        continue;
      }
      const Chunks chunks = chunks_of(from[i]);
      batch.add(chunks.count(), {from[i].data<const S>(), to[i].data<S>(), from[i].numel(), chunks,
                                 factor.data_or_null<const T>(), limit.to<T>()});
    }
    batch.run(queue);
  });
}

}  // namespace

void CudaBackend::norm_all(std::span<const Tensor> tensors, double order, const Tensor& out) {
  if (!(order > 0)) return Backend::norm_all(tensors, order, out);
  std::vector<Tensor> flat;
  std::int64_t all_chunks = 0;
  for (const Tensor& tensor : tensors) {
    flat.push_back(contiguous(tensor));
    all_chunks += chunks_of(tensor).count();
  }
  const Tensor partials = Tensor::empty({all_chunks}, DType::float64, queue_.device());
  auto* next = partials.data<double>();
  BlockBatch<FinishNorm> finish;
  for_each_float_type([&]<class S>() {
    BlockBatch<PartialNorms<S>> batch;
    for (std::size_t i = 0; i < flat.size(); ++i) {
      if (flat[i].dtype() != dtype_of<S>) continue;
      const Chunks chunks = chunks_of(flat[i]);
      batch.add(chunks.count(), {flat[i].data<const S>(), flat[i].numel(), chunks, {order}, next});
      finish.add(1, {next, chunks.count(), {order}, out.data<double>() + i});
      next += chunks.count();
    }
    batch.run(queue_);
  });
  finish.run(queue_);
}

void CudaBackend::scale_all(std::span<const Tensor> from, const Tensor& factor,
                            std::span<const Tensor> to) {
  scale_or_clamp(queue_, from, factor, 0, to, [&](std::size_t i) {
    Backend::scale_all(from.subspan(i, 1), factor, to.subspan(i, 1));
  });
}

void CudaBackend::clamp_all(std::span<const Tensor> from, double limit,
                            std::span<const Tensor> to) {
  scale_or_clamp(queue_, from, {}, limit, to, [&](std::size_t i) {
    Backend::clamp_all(from.subspan(i, 1), limit, to.subspan(i, 1));
  });
}

}  // namespace ember::detail::cuda
