// Layer and RMS norm of rows that fit the registers of a thread group. Forward and backward each
// read their tensors once, 16 bytes at a time.

#include "framework/backend/cuda/nn/layer_norm.hpp"

#include <bit>

#include "framework/backend/cuda/reduce/block_reduce.cuh"
#include "framework/backend/cuda/vector/elements.cuh"
#include "framework/backend/cuda/vector/math.cuh"

namespace ember::detail::cuda {
namespace {

constexpr int held_packets = 4;

/// Calls `body(k, first, count)` for the packets of a row that this thread holds. The loop is
/// unrolled, so arrays indexed by `k` stay in registers.
template <class S, class Body>
__device__ void for_each_held(int width, Body body) {
#pragma unroll
  for (int k = 0; k < held_packets; ++k) {
    const int first = static_cast<int>(k * blockDim.x + threadIdx.x) * lanes_of<S>;
    if (first < width) body(k, first, width - first);
  }
}

/// A thread's part of a row. It stays packed, so that no load has to wait for the one before.
template <class S>
class HeldRow {
  using Words = Packet<std::uint32_t>;

 public:
  __device__ HeldRow(const S* row, int width) {
    for_each_held<S>(width, [&](int k, int first, int count) {
      if (count >= lanes_of<S> && is_packet_aligned<lanes_of<S>>(row + first)) {
        words_[k] = *reinterpret_cast<const Words*>(row + first);
      } else {
        words_[k] = std::bit_cast<Words>(load<S, lanes_of<S>>(row + first, count));
      }
    });
  }

  [[nodiscard]] __device__ WidePacket<S> operator[](int k) const {
    return cast_lanes<Widened<S>>(std::bit_cast<Packet<S>>(words_[k]));
  }

 private:
  Words words_[held_packets] = {};
};

template <class S>
__device__ WidePacket<S> weights_at(const NormalizationArgs<S>& args, int first, int count) {
  if (args.weight != nullptr) return load<Widened<S>, lanes_of<S>>(args.weight + first, count);
  WidePacket<S> ones;
#pragma unroll
  for (auto& lane : ones.lane) lane = 1;
  return ones;
}

template <class S>
__global__ void __launch_bounds__(default_block_size)
    layer_norm_kernel(const NormalizationArgs<S> args, S* out) {
  using T = Widened<S>;
  constexpr int lanes = lanes_of<S>;
  const auto width = static_cast<int>(args.channels);
  for_each_line_of_row(args.batch, [&](std::int64_t row, bool in_bounds) {
    const S* const input = args.input + row * width;
    const HeldRow<S> held(input, width);
    const auto average = [&](auto term) {
      double sum = 0;
      for_each_held<S>(width, [&](int k, int /*first*/, int count) {
        const WidePacket<S> x = held[k];
        sum += sum_lanes<lanes>(count, [&](int i) { return term(x[i]); });
      });
      return block_x_reduce(sum, Plus()) / width;
    };
    // Measured from one of the elements, the mean of equal ones is exact.
    const T head = widen(input[0]);
    const double pivot = isinf(head) ? 0 : head;
    const T mean = args.kind == Normalization::Kind::rms
                       ? 0
                       : static_cast<T>(pivot + average([&](T x) { return x - pivot; }));
    const auto variance = static_cast<T>(average([&](T x) { return (x - mean) * (x - mean); }));
    if (!in_bounds) return;
    if (threadIdx.x == 0) {
      args.mean[row] = mean;
      args.variance[row] = variance;
    }
    const T inverse_std = args.inverse_std(variance);
    for_each_held<S>(width, [&](int k, int first, int count) {
      const WidePacket<S> weights = weights_at(args, first, count);
      const WidePacket<S> biases =
          args.bias != nullptr ? load<T, lanes>(args.bias + first, count) : WidePacket<S>{};
      WidePacket<S> x = held[k];
#pragma unroll
      for (int i = 0; i < lanes; ++i) x[i] = (x[i] - mean) * inverse_std * weights[i] + biases[i];
      store(x, out + row * width + first, count);
    });
  });
}

/// Each thread keeps to its columns from row to row, and sums their shares of the weight's and the
/// bias's gradients as it goes. A block's totals become one of the `parts`.
template <class S, class T = Widened<S>>
__global__ void __launch_bounds__(default_block_size, 2)
    layer_norm_backward_kernel(const NormalizationArgs<S> args, const S* upstream, S* out,
                               T* parts) {
  using Values = WidePacket<S>;
  constexpr int lanes = lanes_of<S>;
  const auto width = static_cast<int>(args.channels);
  Values totals[2][held_packets] = {};

  for_each_line_of_row(args.batch, [&](std::int64_t row, bool in_bounds) {
    const HeldRow<S> held_x(args.input + row * width, width);
    const HeldRow<S> held_g(upstream + row * width, width);
    const T mean = args.mean[row];
    const T inverse_std = args.inverse_std(args.variance[row]);
    const auto x_hat_at = [&](int k) {
      Values x = held_x[k];
#pragma unroll
      for (T& lane : x.lane) lane = (lane - mean) * inverse_std;
      return x;
    };

    double plain = 0;
    double by_x_hat = 0;
    for_each_held<S>(in_bounds ? width : 0, [&](int k, int first, int count) {
      const Values weights = weights_at(args, first, count);
      const Values x_hat = x_hat_at(k);
      const Values g = held_g[k];
      plain += sum_lanes<lanes>(count, [&](int i) { return g[i] * weights[i]; });
      by_x_hat += sum_lanes<lanes>(count, [&](int i) { return g[i] * weights[i] * x_hat[i]; });
#pragma unroll
      for (int i = 0; i < lanes; ++i) {
        totals[0][k][i] += g[i] * x_hat[i];
        totals[1][k][i] += g[i];
      }
    });
    if (out == nullptr) return;

    const T mean_grad = args.kind == Normalization::Kind::rms
                            ? 0
                            : static_cast<T>(block_x_reduce(plain, Plus()) / width);
    const auto mean_grad_x_hat = static_cast<T>(block_x_reduce(by_x_hat, Plus()) / width);
    for_each_held<S>(in_bounds ? width : 0, [&](int k, int first, int count) {
      const Values weights = weights_at(args, first, count);
      const Values x_hat = x_hat_at(k);
      Values g = held_g[k];
#pragma unroll
      for (int i = 0; i < lanes; ++i)
        g[i] = (g[i] * weights[i] - mean_grad - x_hat[i] * mean_grad_x_hat) * inverse_std;
      store(g, out + row * width + first, count);
    });
  });

  const auto add = [](Values a, const Values& b) {
#pragma unroll
    for (int i = 0; i < lanes; ++i) a[i] += b[i];
    return a;
  };
#pragma unroll
  for (int which = 0; which < 2; ++which) {
#pragma unroll
    for (int k = 0; k < held_packets; ++k) {
      if (static_cast<int>(k * blockDim.x) * lanes < width)
        totals[which][k] = block_y_reduce(totals[which][k], add);
    }
    T* const part = parts + (2 * std::int64_t{blockIdx.x} + which) * width;
    for_each_held<S>(threadIdx.y == 0 ? width : 0, [&](int k, int first, int count) {
      store(totals[which][k], part + first, count);
    });
  }
}

std::int64_t threads_per_row(const Normalization& plan) {
  return ceil_div(plan.input.size(1) * size_of(plan.input.dtype()),
                  held_packets * sizeof(Packet<float>));
}

}  // namespace

bool rows_fit_registers(const Normalization& plan) {
  return normalizes_rows(plan) && threads_per_row(plan) <= default_block_size;
}

void layer_norm(Queue& queue, const Normalization& plan, const Tensor& out) {
  dispatch_floating("layer_norm", out.dtype(), [&]<class S>() {
    launch(queue, layer_norm_kernel<S>, grid_for_lines(plan.sets(), threads_per_row(plan)),
           NormalizationArgs<S>(plan), out.data<S>());
  });
}

Tensor layer_norm_backward(Queue& queue, const Normalization& plan,
                           const NormalizationGradients& gradients) {
  // About as many blocks as a large GPU runs at once, unless a thread's sums would grow too long.
  constexpr std::int64_t enough_blocks = 256;
  constexpr std::int64_t most_rows_per_thread = 128;
  Grid grid = grid_for_lines(plan.sets(), threads_per_row(plan));
  grid.blocks.x = block_count(std::max(std::min<std::int64_t>(grid.blocks.x, enough_blocks),
                                       ceil_div(grid.blocks.x, most_rows_per_thread)));
  const DType dtype = plan.input.dtype();
  Tensor parts =
      Tensor::empty({grid.blocks.x, 2, plan.input.size(1)}, widened(dtype), queue.device());
  dispatch_floating("layer_norm_backward", dtype, [&]<class S>() {
    launch(queue, layer_norm_backward_kernel<S>, grid, NormalizationArgs<S>(plan),
           gradients.upstream.data<const S>(), gradients.input.data_or_null<S>(),
           parts.data<Widened<S>>());
  });
  return parts;
}

}  // namespace ember::detail::cuda
