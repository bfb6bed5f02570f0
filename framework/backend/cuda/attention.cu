// Attention, for a band of queries at a time. The products are cuBLAS's, and one kernel between
// them turns a band's scores into weights. It sees whole rows, so backward needs no memo.

#include "framework/backend/attention.hpp"
#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/lines.cuh"
#include "framework/backend/cuda/walk.cuh"
#include "framework/backend/random_formulas.hpp"
#include "framework/backend/tensor_ops.hpp"

namespace ember::detail::cuda {
namespace {

constexpr std::int64_t band_size = 128;

/// Some queries of every item, and the keys that the last of them sees.
struct Band {
  Band(const Attention& plan, std::int64_t start)
      : queries(plan.query.size(-2)),
        keys(plan.key.size(-2)),
        causal_offset(plan.settings.causal_offset.value_or(keys)),
        first(start),
        count(std::min(std::int64_t{band_size}, queries - first)),
        visible(std::min(keys, first + count.value() + causal_offset)),
        dropout(plan.settings.dropout) {}

  [[nodiscard]] Tensor of_queries(const Tensor& all) const {
    return all.narrow(all.dim() - 2, first, count.value());
  }
  [[nodiscard]] Tensor of_keys(const Tensor& all) const {
    return all.narrow(all.dim() - 2, 0, visible);
  }
  [[nodiscard]] Tensor of_scores(const Tensor& all) const {
    return of_queries(all).narrow(all.dim() - 1, 0, visible);
  }

  std::int64_t queries;
  std::int64_t keys;
  std::int64_t causal_offset;
  std::int64_t first;
  Divisor count;
  std::int64_t visible;
  AttentionDropout dropout;
};

/// Turns `scores` into the weights after dropout. `slopes`, unless it is null, turns from their
/// gradient into that of the scores.
template <class T>
__global__ void weights_kernel(Band band, Lines lines, T* scores, T* slopes) {
  lines.each([&](std::int64_t line, bool is_real) {
    const Divisor::Result place = band.count.divide(line);
    const std::int64_t query = band.first + place.rest;
    const std::int64_t seen = is_real ? minimum(band.visible, query + band.causal_offset + 1) : 0;
    T* const x = scores + line * band.visible;
    T* const g = slopes == nullptr ? nullptr : slopes + line * band.visible;
    const Exponentials<T> sum = exponentials<T>(lines, x, seen, 1);
    const T portion = sum.total == 0 ? 0 : static_cast<T>(1 / sum.total);
    const auto weight_of = [&](std::int64_t key) {
      return key < seen ? exp(x[key] - sum.shift()) * portion : T{0};
    };
    const auto gain_of = [&](std::int64_t key) {
      if (band.dropout.p == 0) return T{1};
      const auto at =
          static_cast<std::uint64_t>((place.quotient * band.queries + query) * band.keys + key);
      const bool stays = unit_block<float>(band.dropout.state, at / 4)[at % 4] >=
                         static_cast<float>(band.dropout.p);
      return static_cast<T>(stays ? band.dropout.gain() : 0);
    };
    double mean = 0;  // of the weights' gradients, by weight
    if (slopes != nullptr) {
      lines.walk<1>(seen, [&](std::int64_t key, int /*count*/) {
        mean += weight_of(key) * gain_of(key) * g[key];
      });
      mean = lines.join(mean, Plus());
    }
    lines.walk<1>(is_real ? band.visible : 0, [&](std::int64_t key, int /*count*/) {
      const T weight = weight_of(key);
      const T gain = gain_of(key);
      if (g != nullptr) g[key] = weight * (g[key] * gain - static_cast<T>(mean));
      x[key] = weight * gain;
    });
  });
}

Tensor transposed(const Tensor& matrices) {
  return matrices.transpose(matrices.dim() - 2, matrices.dim() - 1);
}

/// With one stride from matrix to matrix, so that no product has to copy it again.
Tensor evenly_spaced(const Tensor& matrices) {
  const std::int64_t items = matrices.shape().slice(0, matrices.dim() - 2).numel();
  return matrices.layout().reshape({items, matrices.size(-2), matrices.size(-1)})
             ? matrices
             : copied(matrices);
}

Tensor product(const Tensor& a, const Tensor& b) {
  Shape shape = a.shape();
  shape[-1] = b.size(-1);
  Tensor result = Tensor::empty(shape, a.dtype(), a.device());
  backend_for(result).matmul(a, b, {}, result);
  return result;
}

/// The inputs, as the products want them.
struct Inputs {
  explicit Inputs(const Attention& plan)
      : scaled(plan.query.empty_like(plan.query.dtype())),
        key(evenly_spaced(plan.key)),
        value(evenly_spaced(plan.value)),
        mask(plan.mask) {
    map_into(scaled, Map::mul, {plan.query, plan.settings.scale});
  }

  /// See `weights_kernel`.
  [[nodiscard]] Tensor weights(Queue& queue, const Band& band, const Tensor& slopes = {}) const {
    Tensor scores = product(band.of_queries(scaled), transposed(band.of_keys(key)));
    if (mask.defined()) map_into(scores, Map::add, {scores, band.of_scores(mask)});
    dispatch_wide("attend", scores.dtype(), [&]<class T>() {
      const Lines lines(scores.numel() / band.visible, ceil_div(band.visible, lanes_of<T>), false);
      launch(queue, weights_kernel<T>, lines.grid(), band, lines, scores.data<T>(),
             slopes.data_or_null<T>());
    });
    return scores;
  }

  Tensor scaled;  ///< the query times the scale
  Tensor key;
  Tensor value;
  Tensor mask;
};

}  // namespace

void CudaBackend::attend(const Attention& plan) {
  const Inputs inputs(plan);
  for (std::int64_t first = 0; first < plan.query.size(-2); first += band_size) {
    const Band band(plan, first);
    matmul(inputs.weights(queue_, band), band.of_keys(inputs.value), {}, band.of_queries(plan.out));
  }
}

void CudaBackend::attend_backward(const Attention& plan, const AttentionGradients& gradients) {
  const Inputs inputs(plan);
  const Tensor upstream = evenly_spaced(gradients.upstream);
  fill(gradients.key, 0);
  fill(gradients.value, 0);
  for (std::int64_t first = 0; first < plan.query.size(-2); first += band_size) {
    const Band band(plan, first);
    const auto add_to = [&](const Tensor& total, const Tensor& a, const Tensor& b) {
      const Tensor part = band.of_keys(total);
      map_into(part, Map::add, {part, product(transposed(a), band.of_queries(b))});
    };
    const Tensor slopes =
        product(band.of_queries(upstream), transposed(band.of_keys(inputs.value)));
    add_to(gradients.value, inputs.weights(queue_, band, slopes), upstream);
    add_to(gradients.key, slopes, inputs.scaled);
    map_into(band.of_queries(gradients.query), Map::mul,
             {product(slopes, band.of_keys(inputs.key)), plan.settings.scale});
    if (gradients.mask.defined()) copy(slopes, band.of_scores(gradients.mask));
  }
}

}  // namespace ember::detail::cuda
