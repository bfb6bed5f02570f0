// softmax and log_softmax, forward and backward. A thread group passes over its line twice.

#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/reduce/online_softmax.cuh"
#include "framework/backend/cuda/vector/offset_calculator.cuh"

namespace ember::detail::cuda {
namespace {

/// The tensors as [outer, length, inner].
template <class S>
struct Args {
  const S* input;
  const S* gradient;
  S* out;
  std::int64_t length;
  FastDivmod inner;
  bool logarithm;

  [[nodiscard]] __device__ std::int64_t start_of(std::int64_t line) const {
    const auto [outer, column] = inner.divide(line);
    return outer * length * inner.value() + column;
  }
};

template <class S>
__global__ void forward_kernel(Args<S> args, BlockReduce block) {
  using T = Widened<S>;
  constexpr int lanes = lanes_of<S>;
  const std::int64_t stride = args.inner.value();
  block.for_each_line([&](std::int64_t line, bool in_bounds) {
    const std::int64_t start = args.start_of(line);
    const OnlineSoftmax<T> sum = online_softmax(block, args.input + start, args.length, stride);
    if (!in_bounds) return;
    const T factor = args.logarithm ? log(sum.divisor()) : 1 / sum.divisor();
    block.for_each_packet<lanes>(args.length, [&](std::int64_t first, int count) {
      const std::int64_t at = start + first * stride;
      WidePacket<S> x = load_wide(args.input + at, count, stride);
#pragma unroll
      for (T& lane : x.lane)
        lane = args.logarithm ? lane - sum.max - factor : exp(lane - sum.max) * factor;
      store(x, args.out + at, count, stride);
    });
  });
}

template <class S>
__global__ void backward_kernel(Args<S> args, BlockReduce block) {
  using T = Widened<S>;
  constexpr int lanes = lanes_of<S>;
  const std::int64_t stride = args.inner.value();
  block.for_each_line([&](std::int64_t line, bool in_bounds) {
    const std::int64_t start = args.start_of(line);
    double sum = 0;
    block.for_each_packet<lanes>(args.length, [&](std::int64_t first, int count) {
      const std::int64_t at = start + first * stride;
      const WidePacket<S> g = load_wide(args.gradient + at, count, stride);
      if (args.logarithm) {
        sum += sum_lanes<lanes>(count, [&](int i) { return g[i]; });
      } else {
        const WidePacket<S> y = load_wide(args.input + at, count, stride);
        sum += sum_lanes<lanes>(count, [&](int i) { return g[i] * y[i]; });
      }
    });
    const auto total = static_cast<T>(block.reduce(sum, Plus()));
    if (!in_bounds) return;
    block.for_each_packet<lanes>(args.length, [&](std::int64_t first, int count) {
      const std::int64_t at = start + first * stride;
      const WidePacket<S> y = load_wide(args.input + at, count, stride);
      WidePacket<S> g = load_wide(args.gradient + at, count, stride);
#pragma unroll
      for (int i = 0; i < lanes; ++i)
        g[i] = args.logarithm ? g[i] - exp(y[i]) * total : y[i] * (g[i] - total);
      store(g, args.out + at, count, stride);
    });
  });
}

template <class S>
void softmax_of(Queue& queue, const Softmax& plan, const Tensor& input, const Tensor& out) {
  const std::int64_t length = input.size(plan.dim);
  const std::int64_t inner = input.shape().slice(plan.dim + 1, input.dim()).numel();
  const Args<S> args{input.data<S>(),   plan.gradient.data_or_null<S>(),
                     out.data<S>(),     length,
                     FastDivmod(inner), plan.logarithm};
  const BlockReduce block(input.numel() / length, ceil_div(length, lanes_of<S>), inner > 1);
  launch(queue, plan.gradient.defined() ? backward_kernel<S> : forward_kernel<S>, block.grid(),
         args, block);
}

}  // namespace

void CudaBackend::softmax(const Softmax& plan, const Tensor& input, const Tensor& out) {
  if (out.numel() == 0) return;
  dispatch_floating("softmax", out.dtype(),
                    [&]<class S>() { softmax_of<S>(queue_, plan, input, out); });
}

}  // namespace ember::detail::cuda
