// Layer, RMS, group and batch normalisation. A contiguous set is reduced by one thread group. Sets
// that span the batch get their sums first, and are then finished elementwise. layer_norm.cu takes
// most rows.

#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/nn/layer_norm.hpp"
#include "framework/backend/cuda/reduce/block_reduce.cuh"
#include "framework/backend/cuda/runtime/cudnn.hpp"
#include "framework/backend/cuda/vector/elements.cuh"
#include "framework/backend/cuda/vector/math.cuh"
#include "framework/backend/cuda/vector/offset_calculator.cuh"
#include "framework/backend/plans/normalization.hpp"

namespace ember::detail::cuda {
namespace {

using Kind = Normalization::Kind;

/// The plan, with what a thread needs to find an element's channel and set. Threads take packets
/// of `count` elements from a flat offset `at` on.
template <class S>
struct Args : NormalizationArgs<S> {
  using T = Widened<S>;
  using Values = WidePacket<S>;

  explicit Args(const Normalization& plan)
      : NormalizationArgs<S>(plan),
        by_channels(this->channels),
        by_inner(this->inner),
        by_group_size(this->channels / this->groups),
        set_size(plan.input.numel() / plan.sets()) {}

  [[nodiscard]] __device__ std::int64_t set_of(std::int64_t item, std::int64_t channel) const {
    if (this->kind == Kind::batch || this->kind == Kind::fixed) return channel;
    return item * this->groups + by_group_size.divide(channel).quotient;
  }

  /// Each lane's entry of an array with one for each channel, or `absent` if that is null.
  [[nodiscard]] __device__ Values per_channel(const T* array, std::int64_t at, int count,
                                              T absent = 0) const {
    Values values;
    if (array == nullptr) {
#pragma unroll
      for (T& lane : values.lane) lane = absent;
      return values;
    }
    auto [plane, position] = by_inner.divide(at);
    std::int64_t channel = by_channels.divide(plane).remainder;
    if (position + count <= this->inner) return load<T, lanes_of<S>>(array + channel, count, 0);
    if (this->inner == 1 && channel + count <= this->channels)
      return load<T, lanes_of<S>>(array + channel, count);
#pragma unroll
    for (T& lane : values.lane) {
      lane = array[channel];
      if (++position < this->inner) continue;
      position = 0;
      if (++channel == this->channels) channel = 0;
    }
    return values;
  }

  [[nodiscard]] __device__ Values weighted(Values x, std::int64_t at, int count) const {
    const Values weights = per_channel(this->weight, at, count, 1);
#pragma unroll
    for (int i = 0; i < lanes_of<S>; ++i) x[i] *= weights[i];
    return x;
  }

  [[nodiscard]] __device__ Values affine(Values x, std::int64_t at, int count) const {
    const Values biases = per_channel(this->bias, at, count);
    x = weighted(x, at, count);
#pragma unroll
    for (int i = 0; i < lanes_of<S>; ++i) x[i] += biases[i];
    return x;
  }

  /// The normalised input, where all lanes belong to one set.
  [[nodiscard]] __device__ Values x_hat(std::int64_t at, int count, T set_mean, T scale) const {
    Values x = load_wide(this->input + at, count);
#pragma unroll
    for (T& lane : x.lane) lane = (lane - set_mean) * scale;
    return x;
  }

  /// The same where a set is a channel. `scales` receives the inverse deviations.
  [[nodiscard]] __device__ Values channel_x_hat(std::int64_t at, int count, Values& scales) const {
    Values x = load_wide(this->input + at, count);
    const Values means = per_channel(this->mean, at, count);
    scales = per_channel(this->variance, at, count);
#pragma unroll
    for (int i = 0; i < lanes_of<S>; ++i) {
      scales[i] = this->inverse_std(scales[i]);
      x[i] = (x[i] - means[i]) * scales[i];
    }
    return x;
  }

  FastDivmod by_channels;
  FastDivmod by_inner;
  FastDivmod by_group_size;
  std::int64_t set_size;
};

/// The sums that backward needs of a gradient: its own, and that of its products with `x_hat`.
struct GradientSums {
  double plain = 0;
  double by_x_hat = 0;

  template <class T, int lanes>
  __device__ void add(const Packet<T, lanes>& g, const Packet<T, lanes>& x_hat, int count) {
    plain += sum_lanes<lanes>(count, [&](int i) { return g[i]; });
    by_x_hat += sum_lanes<lanes>(count, [&](int i) { return g[i] * x_hat[i]; });
  }

  __device__ friend GradientSums operator+(GradientSums a, GradientSums b) {
    return {a.plain + b.plain, a.by_x_hat + b.by_x_hat};
  }
};

template <int lanes, class Body>
__global__ void packets_kernel(std::int64_t elements, const __grid_constant__ Body body) {
  for (std::int64_t at = thread_index() * lanes; at < elements; at += thread_count() * lanes)
    body(at, static_cast<int>(minimum<std::int64_t>(elements - at, lanes)));
}

/// Runs `body(at, count)` on the device for each packet of `elements`.
template <class S, class Body>
void for_each_packet(Queue& queue, std::int64_t elements, const Body& body) {
  launch(queue, packets_kernel<lanes_of<S>, Body>, grid_for(ceil_div(elements, lanes_of<S>)),
         elements, body);
}

template <class S>
BlockReduce block_for(std::int64_t count, std::int64_t length) {
  return {count, ceil_div(length, lanes_of<S>), false};
}

template <class S>
__global__ void groups_kernel(Args<S> args, BlockReduce block, S* out) {
  using T = Widened<S>;
  constexpr int lanes = lanes_of<S>;
  const std::int64_t length = args.set_size;
  block.for_each_line([&](std::int64_t set, bool in_bounds) {
    const std::int64_t start = set * length;
    const auto average = [&](auto term) {
      double sum = 0;
      block.for_each_packet<lanes>(length, [&](std::int64_t first, int count) {
        const WidePacket<S> x = load_wide(args.input + start + first, count);
        sum += sum_lanes<lanes>(count, [&](int i) { return term(x[i]); });
      });
      return block.reduce(sum, Plus()) / static_cast<double>(length);
    };
    // Measured from one of the elements, the mean of equal ones is exact.
    const T head = widen(args.input[start]);
    const double pivot = isinf(head) ? 0 : head;
    const T mean = args.kind == Kind::rms
                       ? 0
                       : static_cast<T>(pivot + average([&](T x) { return x - pivot; }));
    const auto variance = static_cast<T>(average([&](T x) { return (x - mean) * (x - mean); }));
    if (!in_bounds) return;
    if (block.rank() == 0) {
      args.mean[set] = mean;
      args.variance[set] = variance;
    }
    const T inverse_std = args.inverse_std(variance);
    block.for_each_packet<lanes>(length, [&](std::int64_t first, int count) {
      const std::int64_t at = start + first;
      store(args.affine(args.x_hat(at, count, mean, inverse_std), at, count), out + at, count);
    });
  });
}

template <class S>
__global__ void groups_backward_kernel(Args<S> args, BlockReduce block, const S* g, S* out) {
  using T = Widened<S>;
  constexpr int lanes = lanes_of<S>;
  const std::int64_t length = args.set_size;
  block.for_each_line([&](std::int64_t set, bool in_bounds) {
    const T mean = args.mean[set];
    const T inverse_std = args.inverse_std(args.variance[set]);
    const auto each_packet = [&](auto body) {
      block.for_each_packet<lanes>(length, [&](std::int64_t first, int count) {
        const std::int64_t at = set * length + first;
        body(args.weighted(load_wide(g + at, count), at, count),
             args.x_hat(at, count, mean, inverse_std), at, count);
      });
    };
    GradientSums sums;
    each_packet([&](const auto& grad, const auto& x_hat, std::int64_t /*at*/, int count) {
      sums.add(grad, x_hat, count);
    });
    sums = block.reduce(sums, Plus());
    if (!in_bounds) return;
    const auto size = static_cast<double>(length);
    const T mean_grad = args.kind == Kind::rms ? 0 : static_cast<T>(sums.plain / size);
    const auto mean_grad_x_hat = static_cast<T>(sums.by_x_hat / size);
    each_packet([&](auto grad, const auto& x_hat, std::int64_t at, int count) {
#pragma unroll
      for (int i = 0; i < lanes; ++i)
        grad[i] = (grad[i] - mean_grad - x_hat[i] * mean_grad_x_hat) * inverse_std;
      store(grad, out + at, count);
    });
  });
}

/// Each plane's share of the weight's and the bias's gradients, as `parts` [batch, 2, channels].
template <class S, class T = Widened<S>>
__global__ void plane_sums_kernel(Args<S> args, BlockReduce block, const S* g, T* parts) {
  block.for_each_line([&](std::int64_t plane, bool in_bounds) {
    const FastDivmod::Result place = args.by_channels.divide(plane);
    const std::int64_t set = args.set_of(place.quotient, place.remainder);
    const T mean = args.mean[set];
    const T inverse_std = args.inverse_std(args.variance[set]);
    GradientSums sums;
    block.for_each_packet<lanes_of<S>>(args.inner, [&](std::int64_t first, int count) {
      const std::int64_t at = plane * args.inner + first;
      sums.add(load_wide(g + at, count), args.x_hat(at, count, mean, inverse_std), count);
    });
    sums = block.reduce(sums, Plus());
    if (!in_bounds || block.rank() != 0) return;
    T* const part = parts + 2 * plane - place.remainder;
    part[0] = static_cast<T>(sums.by_x_hat);
    part[args.channels] = static_cast<T>(sums.plain);
  });
}

/// Where planes are single elements, a thread sums a channel over this many items instead.
constexpr std::int64_t items_per_part = 16;

template <class S>
Tensor affine_parts(Queue& queue, const Args<S>& args, const S* g) {
  using T = Widened<S>;
  const std::int64_t channels = args.channels;
  const bool has_planes = args.inner > 1;
  const std::int64_t count = has_planes ? args.batch : ceil_div(args.batch, items_per_part);
  Tensor result = Tensor::empty({count, 2, channels}, dtype_of<T>, queue.device());
  T* const parts = result.data<T>();
  if (has_planes) {
    const BlockReduce block = block_for<S>(count * channels, args.inner);
    launch(queue, plane_sums_kernel<S>, block.grid(), args, block, g, parts);
    return result;
  }
  for_each(queue, count * channels, [=] __device__(std::int64_t place) {
    const auto [part, channel] = args.by_channels.divide(place);
    const std::int64_t end = minimum(args.batch, (part + 1) * items_per_part);
    T grad_weight = 0;
    T grad_bias = 0;
#pragma unroll 4
    for (std::int64_t item = part * items_per_part; item < end; ++item) {
      const std::int64_t i = item * channels + channel;
      const std::int64_t set = args.set_of(item, channel);
      const T x_hat =
          (widen(args.input[i]) - args.mean[set]) * args.inverse_std(args.variance[set]);
      grad_weight += widen(g[i]) * x_hat;
      grad_bias += widen(g[i]);
    }
    parts[2 * place - channel] = grad_weight;
    parts[2 * place - channel + channels] = grad_bias;
  });
  return result;
}

/// The same where each item is one set, so that a thread can take a packet of channels.
template <class S>
Tensor affine_parts_of_rows(Queue& queue, const Args<S>& args, const S* g) {
  using T = Widened<S>;
  const std::int64_t channels = args.channels;
  const std::int64_t count = ceil_div(args.batch, items_per_part);
  Tensor result = Tensor::empty({count, 2, channels}, dtype_of<T>, queue.device());
  T* const parts = result.data<T>();
  const FastDivmod packets(ceil_div(channels, lanes_of<S>));
  for_each(queue, count * packets.value(), [=] __device__(std::int64_t place) {
    const auto [part, packet] = packets.divide(place);
    const std::int64_t first = packet * lanes_of<S>;
    const auto left = static_cast<int>(minimum<std::int64_t>(channels - first, lanes_of<S>));
    const std::int64_t end = minimum(args.batch, (part + 1) * items_per_part);
    WidePacket<S> grad_weight = {};
    WidePacket<S> grad_bias = {};
    for (std::int64_t item = part * items_per_part; item < end; ++item) {
      const std::int64_t at = item * channels + first;
      const WidePacket<S> grad = load_wide(g + at, left);
      const WidePacket<S> x_hat =
          args.x_hat(at, left, args.mean[item], args.inverse_std(args.variance[item]));
#pragma unroll
      for (int i = 0; i < lanes_of<S>; ++i) {
        grad_weight[i] += grad[i] * x_hat[i];
        grad_bias[i] += grad[i];
      }
    }
    store(grad_weight, parts + 2 * part * channels + first, left);
    store(grad_bias, parts + (2 * part + 1) * channels + first, left);
  });
  return result;
}

void add_up_parts(const Tensor& parts, const Tensor& affine) {
  backend_for(parts).reduce({Reduce::Kind::sum}, parts, DimSet::only(0), affine.unsqueeze(0));
}

template <class S>
void forward(Queue& queue, const Normalization& plan, S* out) {
  const Args<S> args(plan);
  if (!plan.spans_batch()) {
    const BlockReduce block = block_for<S>(plan.sets(), args.set_size);
    return launch(queue, groups_kernel<S>, block.grid(), args, block, out);
  }
  for_each_packet<S>(queue, plan.input.numel(), [=] __device__(std::int64_t at, int count) {
    WidePacket<S> scales;
    store(args.affine(args.channel_x_hat(at, count, scales), at, count), out + at, count);
  });
}

template <class S>
void backward(Queue& queue, const Normalization& plan, const NormalizationGradients& gradients) {
  using T = Widened<S>;
  const Args<S> args(plan);
  const S* const g = gradients.upstream.data<S>();
  add_up_parts(
      normalizes_rows(plan) ? affine_parts_of_rows(queue, args, g) : affine_parts(queue, args, g),
      gradients.affine);
  S* const out = gradients.input.data_or_null<S>();
  if (out == nullptr) return;
  if (!plan.spans_batch()) {
    const BlockReduce block = block_for<S>(plan.sets(), args.set_size);
    return launch(queue, groups_backward_kernel<S>, block.grid(), args, block, g, out);
  }
  const T* const sums = gradients.affine.data<T>();
  const T inverse_size = 1 / static_cast<T>(args.set_size);
  for_each_packet<S>(queue, plan.input.numel(), [=] __device__(std::int64_t at, int count) {
    WidePacket<S> scales;
    const WidePacket<S> x_hat = args.channel_x_hat(at, count, scales);
    const WidePacket<S> grad_weight = args.per_channel(sums, at, count);
    const WidePacket<S> grad_bias = args.per_channel(sums + args.channels, at, count);
    WidePacket<S> grad = load_wide(g + at, count);
#pragma unroll
    for (int i = 0; i < lanes_of<S>; ++i) {
      if (args.kind == Kind::batch)
        grad[i] -= (grad_bias[i] + x_hat[i] * grad_weight[i]) * inverse_size;
      grad[i] *= scales[i];
    }
    store(args.weighted(grad, at, count), out + at, count);
  });
}

}  // namespace

void CudaBackend::normalize(const Normalization& plan, const Tensor& out) {
  if (rows_fit_registers(plan)) return layer_norm(queue_, plan, out);
  if (plan.kind == Kind::batch) {
    DimSet dims = DimSet::only(0);
    dims.insert(2);
    reduce({Reduce::Kind::mean}, plan.input, dims, plan.mean.unsqueeze(0).unsqueeze(2));
    reduce({Reduce::Kind::variance}, plan.input, dims, plan.variance.unsqueeze(0).unsqueeze(2));
  }
  dispatch_floating("normalize", out.dtype(),
                    [&]<class S>() { forward(queue_, plan, out.data<S>()); });
}

void CudaBackend::normalize_backward(const Normalization& plan,
                                     const NormalizationGradients& gradients) {
  if (rows_fit_registers(plan))
    return add_up_parts(layer_norm_backward(queue_, plan, gradients), gradients.affine);
  if (cudnn_can_normalize(plan, gradients))
    return cudnn_normalize_backward(queue_, plan, gradients);
  dispatch_floating("normalize_backward", plan.input.dtype(),
                    [&]<class S>() { backward<S>(queue_, plan, gradients); });
}

}  // namespace ember::detail::cuda
