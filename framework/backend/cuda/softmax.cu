// softmax and log_softmax, forward and backward. A crew passes over its line twice.

#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/lines.cuh"
#include "framework/backend/cuda/walk.cuh"

namespace ember::detail::cuda {
namespace {

/// The tensors as [outer, length, inner].
template <class T>
struct Arrays {
  const T* input;
  const T* gradient;
  T* out;
  std::int64_t length;
  Divisor inner;
  bool logarithm;

  [[nodiscard]] __device__ std::int64_t start_of(std::int64_t line) const {
    const auto [outer, column] = inner.divide(line);
    return outer * length * inner.value() + column;
  }
};

template <class T>
__global__ void forward_kernel(Arrays<T> arrays, Lines lines) {
  constexpr int lanes = lanes_of<T>;
  const std::int64_t stride = arrays.inner.value();
  lines.each([&](std::int64_t line, bool is_real) {
    const std::int64_t start = arrays.start_of(line);
    const Exponentials<T> sum = exponentials(lines, arrays.input + start, arrays.length, stride);
    if (!is_real) return;
    const T factor = arrays.logarithm ? log(sum.divisor()) : 1 / sum.divisor();
    lines.walk<lanes>(arrays.length, [&](std::int64_t first, int count) {
      const std::int64_t at = start + first * stride;
      Packet<T> x = load<T, lanes>(arrays.input + at, count, stride);
#pragma unroll
      for (T& lane : x.lane)
        lane = arrays.logarithm ? lane - sum.top - factor : exp(lane - sum.top) * factor;
      store(x, arrays.out + at, count, stride);
    });
  });
}

template <class T>
__global__ void backward_kernel(Arrays<T> arrays, Lines lines) {
  constexpr int lanes = lanes_of<T>;
  const std::int64_t stride = arrays.inner.value();
  lines.each([&](std::int64_t line, bool is_real) {
    const std::int64_t start = arrays.start_of(line);
    double sum = 0;
    lines.walk<lanes>(arrays.length, [&](std::int64_t first, int count) {
      const std::int64_t at = start + first * stride;
      const Packet<T> g = load<T, lanes>(arrays.gradient + at, count, stride);
      if (arrays.logarithm) {
        sum += sum_lanes<lanes>(count, [&](int i) { return g[i]; });
      } else {
        const Packet<T> y = load<T, lanes>(arrays.input + at, count, stride);
        sum += sum_lanes<lanes>(count, [&](int i) { return g[i] * y[i]; });
      }
    });
    const auto total = static_cast<T>(lines.join(sum, Plus()));
    if (!is_real) return;
    lines.walk<lanes>(arrays.length, [&](std::int64_t first, int count) {
      const std::int64_t at = start + first * stride;
      const Packet<T> y = load<T, lanes>(arrays.input + at, count, stride);
      Packet<T> g = load<T, lanes>(arrays.gradient + at, count, stride);
#pragma unroll
      for (int i = 0; i < lanes; ++i)
        g[i] = arrays.logarithm ? g[i] - exp(y[i]) * total : y[i] * (g[i] - total);
      store(g, arrays.out + at, count, stride);
    });
  });
}

template <class T>
void softmax_of(Queue& queue, const Softmax& plan, const Tensor& input, const Tensor& out) {
  const std::int64_t length = input.size(plan.dim);
  const std::int64_t inner = input.shape().slice(plan.dim + 1, input.dim()).numel();
  const Arrays<T> arrays{input.data<T>(), plan.gradient.data_or_null<T>(),
                         out.data<T>(),   length,
                         Divisor(inner),  plan.logarithm};
  const Lines lines(input.numel() / length, ceil_div(length, lanes_of<T>), inner > 1);
  launch(queue, plan.gradient.defined() ? backward_kernel<T> : forward_kernel<T>, lines.grid(),
         arrays, lines);
}

}  // namespace

void CudaBackend::softmax(const Softmax& plan, const Tensor& input, const Tensor& out) {
  if (out.numel() == 0) return;
  dispatch_wide("softmax", out.dtype(),
                [&]<class T>() { softmax_of<T>(queue_, plan, input, out); });
}

}  // namespace ember::detail::cuda
