// Attention where cuDNN's does not serve, for a tile of queries at a time. The products are
// cuBLAS's, and one kernel between them turns scores into weights. It sees whole rows, so backward
// needs no saved statistics; forward saves each query's logsumexp in case backward is cuDNN's.
// With 16-bit inputs, scores and sums are float32; only the products' factors are rounded.

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/gemm/cublas.hpp"
#include "framework/backend/cuda/reduce/online_softmax.cuh"
#include "framework/backend/cuda/runtime/arguments.hpp"
#include "framework/backend/cuda/runtime/cudnn.hpp"
#include "framework/backend/cuda/vector/offset_calculator.cuh"
#include "framework/backend/formulas/random.hpp"
#include "framework/backend/plans/attention.hpp"

namespace ember::detail::cuda {
namespace {

constexpr std::int64_t query_tile_size = 128;

/// A tile of queries of every batch item, and the keys that the last of them sees.
struct QueryTile {
  QueryTile(const Attention& plan, std::int64_t start)
      : queries(plan.query.size(-2)),
        keys(plan.key.size(-2)),
        causal_offset(plan.settings.causal_offset.value_or(keys)),
        first(start),
        count(std::min(std::int64_t{query_tile_size}, queries - first)),
        visible(std::min(keys, first + count.value() + causal_offset)),
        dropout(plan.settings.dropout),
        random_state(plan.settings.dropout.state) {}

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
  FastDivmod count;
  std::int64_t visible;
  AttentionDropout dropout;
  Fed<RandomState> random_state;  ///< in place of the dropout's own
};

/// A tile's matrices [..., queries, keys]. Where `S` is wide already, there are only two.
template <class S>
struct TileData {
  Widened<S>* scores;
  S* weights;               ///< after dropout
  Widened<S>* grads;        ///< null, or the weights' gradient on entry and the scores' on exit
  S* narrow_grads;          ///< the latter, rounded
  Widened<S>* saved_stats;  ///< null in backward
};

template <class S>
__global__ void weights_kernel(QueryTile tile, BlockReduce block, TileData<S> data) {
  using T = Widened<S>;
  T* const grads = data.grads;
  block.for_each_line([&](std::int64_t line, bool in_bounds) {
    const FastDivmod::Result place = tile.count.divide(line);
    const std::int64_t query = tile.first + place.remainder;
    const std::int64_t seen = in_bounds ? minimum(tile.visible, query + tile.causal_offset + 1) : 0;
    const T* const x = data.scores + line * tile.visible;
    T* const g = grads == nullptr ? nullptr : grads + line * tile.visible;
    const OnlineSoftmax<T> sum = online_softmax(block, x, seen, 1);
    const T inverse_sum = sum.total == 0 ? 0 : static_cast<T>(1 / sum.total);
    if (data.saved_stats != nullptr && in_bounds && block.rank() == 0) {
      data.saved_stats[2 * place.quotient * tile.queries + query] =
          sum.shift() + log(static_cast<T>(sum.total));
    }
    const auto weight_of = [&](std::int64_t key) {
      return key < seen ? exp(x[key] - sum.shift()) * inverse_sum : T{0};
    };
    const auto dropout_scale = [&](std::int64_t key) {
      if (tile.dropout.p == 0) return T{1};
      const std::int64_t item = tile.dropout.first_item + place.quotient;
      const auto at = static_cast<std::uint64_t>((item * tile.queries + query) * tile.keys + key);
      const bool stays = uniform_block<float>(*tile.random_state, at / 4)[at % 4] >=
                         static_cast<float>(tile.dropout.p);
      return static_cast<T>(stays ? tile.dropout.keep_scale() : 0);
    };
    double mean = 0;  // of the weights' gradients, by weight
    if (grads != nullptr) {
      block.for_each_packet<1>(seen, [&](std::int64_t key, int /*count*/) {
        mean += weight_of(key) * dropout_scale(key) * g[key];
      });
      mean = block.reduce(mean, Plus());
    }
    block.for_each_packet<1>(in_bounds ? tile.visible : 0, [&](std::int64_t key, int /*count*/) {
      const T weight = weight_of(key);
      const T scale = dropout_scale(key);
      const std::int64_t at = line * tile.visible + key;
      if (g != nullptr) {
        g[key] = weight * (g[key] * scale - static_cast<T>(mean));
        if constexpr (Half<S>) data.narrow_grads[at] = cast<S>(g[key]);
      }
      data.weights[at] = cast<S>(weight * scale);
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

class TiledAttention {
 public:
  TiledAttention(Queue& queue, const Attention& plan)
      : queue_(queue),
        plan_(plan),
        query_(evenly_spaced(plan.query)),
        key_(evenly_spaced(plan.key)),
        value_(evenly_spaced(plan.value)) {}

  void forward() const {
    for (std::int64_t first = 0; first < query_.size(-2); first += query_tile_size) {
      const QueryTile tile(plan_, first);
      multiply(weights(tile), tile.of_keys(value_), {}, tile.of_queries(plan_.out));
    }
  }

  void backward(const AttentionGradients& gradients) const {
    const Tensor upstream = evenly_spaced(gradients.upstream);
    const double scale = plan_.settings.scale;
    const Tensor key_total = zeroed_total(gradients.key);
    const Tensor value_total = zeroed_total(gradients.value);
    for (std::int64_t first = 0; first < query_.size(-2); first += query_tile_size) {
      const QueryTile tile(plan_, first);
      const Tensor grads = dot_products(tile, upstream, value_, 1);
      const Tensor narrow_grads = narrow_like(grads);
      multiply(transposed(weights(tile, grads, narrow_grads)), tile.of_queries(upstream), {1, 1},
               tile.of_keys(value_total));
      multiply(transposed(narrow_grads), tile.of_queries(query_), {scale, 1},
               tile.of_keys(key_total));
      multiply(narrow_grads, tile.of_keys(key_), {scale}, tile.of_queries(gradients.query));
      if (gradients.mask.defined()) copy_into(grads, tile.of_scores(gradients.mask));
    }
    if (!is_its_own_total(gradients.key)) copy_into(key_total, gradients.key);
    if (!is_its_own_total(gradients.value)) copy_into(value_total, gradients.value);
  }

 private:
  void multiply(const Tensor& a, const Tensor& b, GemmScales scales, const Tensor& out) const {
    if (out.numel() > 0) multiply_floats(queue_, a, b, scales, out);
  }

  static bool is_its_own_total(const Tensor& gradient) {
    return widened(gradient.dtype()) == gradient.dtype() && gradient.is_contiguous();
  }

  /// Where the tiles' shares of a gradient add up.
  static Tensor zeroed_total(const Tensor& gradient) {
    Tensor total =
        is_its_own_total(gradient) ? gradient : gradient.empty_like(widened(gradient.dtype()));
    fill(total, 0);
    return total;
  }

  [[nodiscard]] Tensor narrow_like(const Tensor& wide) const {
    return wide.dtype() == query_.dtype() ? wide : wide.empty_like(query_.dtype());
  }

  /// Of the tile's rows of `by_query` with its rows of `by_key`.
  [[nodiscard]] Tensor dot_products(const QueryTile& tile, const Tensor& by_query,
                                    const Tensor& by_key, double scale) const {
    const Tensor rows = tile.of_queries(by_query);
    Shape shape = rows.shape();
    shape[-1] = tile.visible;
    if (rows.size(-1) == 0) return filled(shape, 0, widened(rows.dtype()), rows.device());
    Tensor result = Tensor::empty(shape, widened(rows.dtype()), rows.device());
    multiply(rows, transposed(tile.of_keys(by_key)), {scale}, result);
    return result;
  }

  /// See `TileData`.
  [[nodiscard]] Tensor weights(const QueryTile& tile, const Tensor& grads = {},
                               const Tensor& narrow_grads = {}) const {
    const Tensor scores = dot_products(tile, query_, key_, plan_.settings.scale);
    if (plan_.mask.defined()) map_into(scores, Map::add, {scores, tile.of_scores(plan_.mask)});
    Tensor result = narrow_like(scores);
    dispatch_floating("attend", result.dtype(), [&]<class S>() {
      using T = Widened<S>;
      const BlockReduce block(scores.numel() / tile.visible, ceil_div(tile.visible, lanes_of<T>),
                              false);
      launch(queue_, weights_kernel<S>, block.grid(), tile, block,
             TileData<S>{scores.data<T>(), result.data<S>(), grads.data_or_null<T>(),
                         narrow_grads.data_or_null<S>(),
                         grads.defined() ? nullptr : plan_.saved_stats.data<T>()});
    });
    return result;
  }

  Queue& queue_;
  const Attention& plan_;
  Tensor query_;
  Tensor key_;
  Tensor value_;
};

}  // namespace

void CudaBackend::attend(const Attention& plan) {
  if (!cudnn_attend(queue_, plan, nullptr)) TiledAttention(queue_, plan).forward();
}

void CudaBackend::attend_backward(const Attention& plan, const AttentionGradients& gradients) {
  if (!cudnn_attend(queue_, plan, &gradients)) TiledAttention(queue_, plan).backward(gradients);
}

}  // namespace ember::detail::cuda
