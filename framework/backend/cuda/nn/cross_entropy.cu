// Cross entropy against class indices. The forward pass stores nothing the size of the logits: the
// backward pass rebuilds each row's probabilities from two numbers.

#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/reduce/online_softmax.cuh"
#include "framework/backend/cuda/vector/offset_calculator.cuh"

namespace ember::detail::cuda {
namespace {

/// A class without a share adds nothing, even if its logit is -inf.
template <class T>
__device__ T weighted(T share, T term) {
  return share == 0 && isinf(term) ? 0 : share * term;
}

/// A row's loss is the sum over classes of `-share * log(probability)`. The target's share is
/// `confidence` times its weight, and smoothing gives every class `smoothing` times its weight
/// more.
template <class S>
struct Loss {
  using T = Widened<S>;

  Loss(const CrossEntropy& plan, const Tensor& input)
      : kind(plan.kind),
        rows(plan.targets.numel()),
        classes(input.size(1)),
        inner(input.shape().slice(2, input.dim()).numel()),
        logits(input.data<S>()),
        targets(plan.targets.data<const std::int64_t>()),
        weights(plan.weights.data_or_null<T>()),
        ignored(plan.ignored),
        confidence(static_cast<T>(1 - plan.smoothing)),
        smoothing(classes > 0 ? static_cast<T>(plan.smoothing / static_cast<double>(classes)) : 0),
        maxima(plan.saved_stats.data<T>()),
        log_totals(maxima + rows),
        losses(log_totals + rows),
        divisor(losses + rows) {}

  [[nodiscard]] __device__ std::int64_t start_of(std::int64_t row) const {
    const auto [item, column] = inner.divide(row);
    return item * classes * inner.value() + column;
  }

  [[nodiscard]] __device__ T weight_of(std::int64_t target) const {
    return weights != nullptr ? weights[target] : 1;
  }

  /// The sum over a row of each class's weight times `term(class)`, for every thread of its group.
  template <class Term>
  [[nodiscard]] __device__ T weighted_sum(const BlockReduce& block, Term term) const {
    double sum = 0;
    for (std::int64_t i = block.rank(); i < classes; i += block.size())
      sum += weighted(weight_of(i), static_cast<T>(term(i)));
    return static_cast<T>(block.reduce(sum, Plus()));
  }

  CrossEntropy::Kind kind;
  std::int64_t rows;
  std::int64_t classes;
  FastDivmod inner;  ///< from one class of a row to the next
  const S* logits;
  const std::int64_t* targets;
  const T* weights;
  std::int64_t ignored;
  T confidence;
  T smoothing;
  // The parts of `saved_stats`. Keeping the maximum and the log of the sum apart loses no
  // precision, however large the logits.
  T* maxima;
  T* log_totals;
  T* losses;
  T* divisor;
};

template <class S, class T = Widened<S>>
__global__ void rows_kernel(Loss<S> loss, BlockReduce block, T* losses) {
  block.for_each_line([&](std::int64_t row, bool in_bounds) {
    const S* const x = loss.logits + loss.start_of(row);
    const std::int64_t stride = loss.inner.value();
    const OnlineSoftmax<T> sum = online_softmax(block, x, loss.classes, stride);
    const T log_total = log(sum.divisor());
    const auto neg_log_prob = [&](std::int64_t i) {
      return sum.max - widen(x[i * stride]) + log_total;
    };
    const T smoothed =
        loss.smoothing != 0 ? loss.smoothing * loss.weighted_sum(block, neg_log_prob) : 0;
    if (!in_bounds || block.rank() != 0) return;
    loss.maxima[row] = sum.max;
    loss.log_totals[row] = log_total;
    const std::int64_t target = loss.targets[row];
    losses[row] =
        target == loss.ignored
            ? 0
            : weighted(loss.confidence * loss.weight_of(target), neg_log_prob(target)) + smoothed;
  });
}

/// One block adds up the rows.
template <class S, class T = Widened<S>>
__global__ void __launch_bounds__(1024) total_kernel(Loss<S> loss, T* out) {
  double sum = 0;
  double weight = 0;
  for (std::int64_t row = threadIdx.x; row < loss.rows; row += blockDim.x) {
    sum += loss.losses[row];
    if (loss.targets[row] != loss.ignored) weight += loss.weight_of(loss.targets[row]);
  }
  sum = block_x_reduce(sum, Plus());
  weight = block_x_reduce(weight, Plus());
  if (threadIdx.x != 0) return;
  *loss.divisor = loss.kind == CrossEntropy::Kind::mean ? static_cast<T>(weight) : 1;
  *out = static_cast<T>(sum / *loss.divisor);
}

template <class S, class T = Widened<S>>
__global__ void backward_kernel(Loss<S> loss, BlockReduce block, const T* gradient, S* out) {
  constexpr int lanes = lanes_of<S>;
  const T total_smoothing =
      loss.smoothing != 0
          ? loss.smoothing * loss.weighted_sum(block, [](std::int64_t) { return 1; })
          : 0;
  block.for_each_line([&](std::int64_t row, bool in_bounds) {
    if (!in_bounds) return;
    const std::int64_t target = loss.targets[row];
    const bool counts = target != loss.ignored;
    const T g = loss.kind == CrossEntropy::Kind::each ? gradient[row] : *gradient / *loss.divisor;
    const T max = loss.maxima[row];
    const T log_total = loss.log_totals[row];
    const T own = counts ? loss.confidence * loss.weight_of(target) : 0;
    const std::int64_t start = loss.start_of(row);
    const std::int64_t stride = loss.inner.value();
    block.for_each_packet<lanes>(loss.classes, [&](std::int64_t first, int count) {
      const std::int64_t at = start + first * stride;
      WidePacket<S> x = load_wide(loss.logits + at, count, stride);
#pragma unroll
      for (int i = 0; i < lanes; ++i) {
        T share = first + i == target ? own : 0;
        if (loss.smoothing != 0 && i < count) share += loss.smoothing * loss.weight_of(first + i);
        x[i] = counts ? (exp(x[i] - max - log_total) * (own + total_smoothing) - share) * g : 0;
      }
      store(x, out + at, count, stride);
    });
  });
}

template <class S>
void run(Queue& queue, const CrossEntropy& plan, const Tensor& logits, const Tensor& gradient,
         const Tensor& out) {
  using T = Widened<S>;
  const Loss<S> loss(plan, logits);
  const BlockReduce block(loss.rows, ceil_div(loss.classes, lanes_of<S>), loss.inner.value() > 1);
  if (gradient.defined()) {
    return launch(queue, backward_kernel<S>, block.grid(), loss, block, gradient.data<T>(),
                  out.data<S>());
  }
  const bool each = plan.kind == CrossEntropy::Kind::each;
  launch(queue, rows_kernel<S>, block.grid(), loss, block, each ? out.data<T>() : loss.losses);
  if (each) return;
  const unsigned threads = next_power_of_two(std::max<std::int64_t>(loss.rows, warp_size), 1024);
  launch(queue, total_kernel<S>, {1, threads}, loss, out.data<T>());
}

}  // namespace

void CudaBackend::cross_entropy(const CrossEntropy& plan, const Tensor& logits,
                                const Tensor& gradient, const Tensor& out) {
  dispatch_floating("cross_entropy", logits.dtype(),
                    [&]<class S>() { run<S>(queue_, plan, logits, gradient, out); });
}

}  // namespace ember::detail::cuda
