// Layer, RMS, group and batch normalisation. A set that lies in one piece is a crew's line. Sets
// that span the batch get their sums first, and are then finished element by element.

#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/cudnn.hpp"
#include "framework/backend/cuda/lines.cuh"
#include "framework/backend/cuda/walk.cuh"
#include "framework/backend/normalization.hpp"

namespace ember::detail::cuda {
namespace {

using Kind = Normalization::Kind;

/// A plan's numbers and addresses.
template <class T>
struct Arrays {
  explicit Arrays(const Normalization& plan)
      : kind(plan.kind),
        batch(plan.input.size(0)),
        channels(plan.input.size(1)),
        inner(plan.input.size(2)),
        groups(plan.groups),
        per_group(channels.value() / plan.groups),
        set_size(plan.input.numel() / plan.sets()),
        eps(static_cast<T>(plan.eps)),
        input(plan.input.data<T>()),
        weight(plan.weight.data_or_null<T>()),
        bias(plan.bias.data_or_null<T>()),
        mean(plan.mean.data<T>()),
        variance(plan.variance.data<T>()) {}

  [[nodiscard]] __device__ std::int64_t channel_of(std::int64_t element) const {
    return channels.divide(inner.divide(element).quotient).rest;
  }
  [[nodiscard]] __device__ std::int64_t set_of(std::int64_t item, std::int64_t channel) const {
    if (kind == Kind::batch || kind == Kind::fixed) return channel;
    return item * groups + per_group.divide(channel).quotient;
  }
  [[nodiscard]] __device__ T factor(T spread) const { return 1 / sqrt(spread + eps); }
  [[nodiscard]] __device__ T standard(T x, std::int64_t set) const {
    return (x - mean[set]) * factor(variance[set]);
  }
  [[nodiscard]] __device__ T weighted(T value, std::int64_t channel) const {
    return weight == nullptr ? value : value * weight[channel];
  }
  [[nodiscard]] __device__ T result(T standardised, std::int64_t channel) const {
    return weighted(standardised, channel) + (bias == nullptr ? 0 : bias[channel]);
  }

  Kind kind;
  std::int64_t batch;
  Divisor channels;
  Divisor inner;
  std::int64_t groups;
  Divisor per_group;
  std::int64_t set_size;
  T eps;
  const T* input;
  const T* weight;
  const T* bias;
  T* mean;
  T* variance;
};

/// The sum of `term(element)` over `length` elements from `start` on, for every thread of a crew.
template <class Term>
__device__ double crew_sum(const Lines& lines, std::int64_t start, std::int64_t length, Term term) {
  double sum = 0;
  lines.walk<1>(length, [&](std::int64_t i, int /*count*/) { sum += term(start + i); });
  return lines.join(sum, Plus());
}

template <class T>
Lines lines_of(std::int64_t count, std::int64_t length) {
  return {count, ceil_div(length, lanes_of<T>), false};
}

template <class T>
__global__ void groups_kernel(Arrays<T> arrays, Lines lines, T* out) {
  const T* const x = arrays.input;
  const std::int64_t length = arrays.set_size;
  lines.each([&](std::int64_t set, bool is_real) {
    const std::int64_t start = set * length;
    const auto average = [&](auto term) {
      return static_cast<T>(crew_sum(lines, start, length, term) / static_cast<double>(length));
    };
    const T centre = arrays.kind == Kind::rms ? 0 : average([&](std::int64_t i) { return x[i]; });
    const T spread = average([&](std::int64_t i) { return (x[i] - centre) * (x[i] - centre); });
    if (!is_real) return;
    if (lines.rank() == 0) {
      arrays.mean[set] = centre;
      arrays.variance[set] = spread;
    }
    const T factor = arrays.factor(spread);
    lines.walk<1>(length, [&](std::int64_t i, int /*count*/) {
      out[start + i] =
          arrays.result((x[start + i] - centre) * factor, arrays.channel_of(start + i));
    });
  });
}

template <class T>
__global__ void groups_backward_kernel(Arrays<T> arrays, Lines lines, const T* g, T* out) {
  const std::int64_t length = arrays.set_size;
  lines.each([&](std::int64_t set, bool is_real) {
    const std::int64_t start = set * length;
    const T centre = arrays.mean[set];
    const T factor = arrays.factor(arrays.variance[set]);
    const auto standard = [&](std::int64_t i) { return (arrays.input[i] - centre) * factor; };
    const auto weighted = [&](std::int64_t i) {
      return arrays.weighted(g[i], arrays.channel_of(i));
    };
    const auto average = [&](auto term) {
      return static_cast<T>(crew_sum(lines, start, length, term) / static_cast<double>(length));
    };
    const T drift = arrays.kind == Kind::rms ? 0 : average(weighted);
    const T stretch = average([&](std::int64_t i) { return weighted(i) * standard(i); });
    if (!is_real) return;
    lines.walk<1>(length, [&](std::int64_t i, int /*count*/) {
      out[start + i] = (weighted(start + i) - drift - standard(start + i) * stretch) * factor;
    });
  });
}

/// Each plane's share of the weight's and the bias's gradients, as `parts` [batch, 2, channels].
template <class T>
__global__ void plane_sums_kernel(Arrays<T> arrays, Lines lines, const T* g, T* parts) {
  const std::int64_t length = arrays.inner.value();
  lines.each([&](std::int64_t plane, bool is_real) {
    const Divisor::Result place = arrays.channels.divide(plane);
    const std::int64_t set = arrays.set_of(place.quotient, place.rest);
    const T centre = arrays.mean[set];
    const double of_weight = crew_sum(lines, plane * length, length, [&](std::int64_t i) {
      return g[i] * (arrays.input[i] - centre);
    });
    const double of_bias =
        crew_sum(lines, plane * length, length, [&](std::int64_t i) { return g[i]; });
    if (!is_real || lines.rank() != 0) return;
    T* const part = parts + 2 * plane - place.rest;
    part[0] = static_cast<T>(of_weight) * arrays.factor(arrays.variance[set]);
    part[arrays.channels.value()] = static_cast<T>(of_bias);
  });
}

/// Where planes are single elements, a thread sums a channel over this many items instead.
constexpr std::int64_t items_per_part = 32;

template <class T>
Tensor affine_parts(Queue& queue, const Arrays<T>& arrays, const T* g) {
  const std::int64_t channels = arrays.channels.value();
  const bool has_planes = arrays.inner.value() > 1;
  const std::int64_t count = has_planes ? arrays.batch : ceil_div(arrays.batch, items_per_part);
  Tensor result = Tensor::empty({count, 2, channels}, dtype_of<T>, queue.device());
  T* const parts = result.data<T>();
  if (has_planes) {
    const Lines lines = lines_of<T>(count * channels, arrays.inner.value());
    launch(queue, plane_sums_kernel<T>, lines.grid(), arrays, lines, g, parts);
    return result;
  }
  for_each(queue, count * channels, [=] __device__(std::int64_t place) {
    const auto [part, channel] = arrays.channels.divide(place);
    T of_weight = 0;
    T of_bias = 0;
    for (std::int64_t item = part * items_per_part;
         item < arrays.batch && item < (part + 1) * items_per_part; ++item) {
      const std::int64_t i = item * channels + channel;
      of_weight += g[i] * arrays.standard(arrays.input[i], arrays.set_of(item, channel));
      of_bias += g[i];
    }
    parts[2 * place - channel] = of_weight;
    parts[2 * place - channel + channels] = of_bias;
  });
  return result;
}

template <class T>
void forward(Queue& queue, const Normalization& plan, T* out) {
  const Arrays<T> arrays(plan);
  if (!plan.spans_batch()) {
    const Lines lines = lines_of<T>(plan.sets(), arrays.set_size);
    return launch(queue, groups_kernel<T>, lines.grid(), arrays, lines, out);
  }
  for_each(queue, plan.input.numel(), [=] __device__(std::int64_t i) {
    const std::int64_t channel = arrays.channel_of(i);
    out[i] = arrays.result(arrays.standard(arrays.input[i], channel), channel);
  });
}

template <class T>
void backward(Queue& queue, const Normalization& plan, const NormalizationGradients& gradients) {
  const Arrays<T> arrays(plan);
  const T* const g = gradients.upstream.data<T>();
  backend_for(queue.device())
      .reduce({Reduce::Kind::sum}, affine_parts(queue, arrays, g), DimSet::only(0),
              gradients.affine.unsqueeze(0));
  T* const out = gradients.input.data_or_null<T>();
  if (out == nullptr) return;
  if (!plan.spans_batch()) {
    const Lines lines = lines_of<T>(plan.sets(), arrays.set_size);
    return launch(queue, groups_backward_kernel<T>, lines.grid(), arrays, lines, g, out);
  }
  const T* const of_weight = gradients.affine.data<T>();
  const T* const of_bias = of_weight + arrays.channels.value();
  const T portion = 1 / static_cast<T>(arrays.set_size);
  for_each(queue, plan.input.numel(), [=] __device__(std::int64_t i) {
    const std::int64_t channel = arrays.channel_of(i);
    T slope = g[i];
    if (arrays.kind == Kind::batch)
      slope -= (of_bias[channel] + arrays.standard(arrays.input[i], channel) * of_weight[channel]) *
               portion;
    out[i] = arrays.weighted(slope * arrays.factor(arrays.variance[channel]), channel);
  });
}

}  // namespace

void CudaBackend::normalize(const Normalization& plan, const Tensor& out) {
  if (cudnn_can_normalize(plan)) return cudnn_normalize(queue_, plan, out);
  if (plan.kind == Kind::batch) {
    DimSet dims = DimSet::only(0);
    dims.insert(2);
    reduce({Reduce::Kind::mean}, plan.input, dims, plan.mean.unsqueeze(0).unsqueeze(2));
    reduce({Reduce::Kind::variance}, plan.input, dims, plan.variance.unsqueeze(0).unsqueeze(2));
  }
  dispatch_wide("normalize", out.dtype(), [&]<class T>() { forward(queue_, plan, out.data<T>()); });
}

void CudaBackend::normalize_backward(const Normalization& plan,
                                     const NormalizationGradients& gradients) {
  if (cudnn_can_normalize(plan, gradients))
    return cudnn_normalize_backward(queue_, plan, gradients);
  dispatch_wide("normalize_backward", plan.input.dtype(),
                [&]<class T>() { backward<T>(queue_, plan, gradients); });
}

}  // namespace ember::detail::cuda
