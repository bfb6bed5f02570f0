// Cross entropy against class indices. The forward pass stores nothing the size of the logits: the
// backward pass rebuilds each row's probabilities from two numbers.

#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/lines.cuh"

namespace ember::detail::cuda {
namespace {

/// A row's loss is the sum over classes of `-share * log(probability)`. The target's share is
/// `kept` times its weight, and smoothing gives every class `spread` times its weight more.
template <class T>
struct Loss {
  Loss(const CrossEntropy& plan, const Tensor& input)
      : kind(plan.kind),
        rows(input.size(0)),
        classes(input.size(1)),
        logits(input.data<T>()),
        targets(plan.targets.data<std::int64_t>()),
        weights(plan.weights.data_or_null<T>()),
        ignored(plan.ignored),
        kept(static_cast<T>(1 - plan.smoothing)),
        spread(classes > 0 ? static_cast<T>(plan.smoothing / static_cast<double>(classes)) : 0),
        tops(plan.memo.data<T>()),
        log_totals(tops + rows),
        losses(log_totals + rows),
        divisor(losses + rows) {}

  [[nodiscard]] __device__ T weight_of(std::int64_t target) const {
    return weights != nullptr ? weights[target] : 1;
  }

  /// The sum over a row of each class's weight times `term(class)`, for a whole crew.
  template <class Term>
  [[nodiscard]] __device__ T weighted_sum(const Lines& lines, Term term) const {
    double sum = 0;
    for (std::int64_t i = lines.rank(); i < classes; i += lines.size())
      sum += weight_of(i) * term(i);
    return static_cast<T>(lines.join(sum, Plus()));
  }

  CrossEntropy::Kind kind;
  std::int64_t rows;
  std::int64_t classes;
  const T* logits;
  const std::int64_t* targets;
  const T* weights;
  std::int64_t ignored;
  T kept;
  T spread;
  // The parts of the memo. Kept apart, a top and a log total lose nothing however large they are.
  T* tops;
  T* log_totals;
  T* losses;
  T* divisor;
};

template <class T>
__global__ void rows_kernel(Loss<T> loss, Lines lines, T* losses) {
  lines.each([&](std::int64_t row, bool is_real) {
    const T* const x = loss.logits + row * loss.classes;
    const Exponentials<T> sum = exponentials(lines, x, loss.classes, 1);
    const T log_total = log(sum.divisor());
    const auto surprise = [&](std::int64_t i) { return sum.top - x[i] + log_total; };
    const T smoothed = loss.spread != 0 ? loss.spread * loss.weighted_sum(lines, surprise) : 0;
    if (!is_real || lines.rank() != 0) return;
    loss.tops[row] = sum.top;
    loss.log_totals[row] = log_total;
    const std::int64_t target = loss.targets[row];
    losses[row] = target == loss.ignored
                      ? 0
                      : loss.kept * loss.weight_of(target) * surprise(target) + smoothed;
  });
}

/// One block adds up the rows.
template <class T>
__global__ void __launch_bounds__(1024) total_kernel(Loss<T> loss, T* out) {
  double sum = 0;
  double weight = 0;
  for (std::int64_t row = threadIdx.x; row < loss.rows; row += blockDim.x) {
    sum += loss.losses[row];
    if (loss.targets[row] != loss.ignored) weight += loss.weight_of(loss.targets[row]);
  }
  sum = join_crew(sum, Plus());
  weight = join_crew(weight, Plus());
  if (threadIdx.x != 0) return;
  *loss.divisor = loss.kind == CrossEntropy::Kind::mean ? static_cast<T>(weight) : 1;
  *out = static_cast<T>(sum / *loss.divisor);
}

template <class T>
__global__ void backward_kernel(Loss<T> loss, Lines lines, const T* gradient, T* out) {
  constexpr int lanes = lanes_of<T>;
  const T all_spread =
      loss.spread != 0 ? loss.spread * loss.weighted_sum(lines, [](std::int64_t) { return 1; }) : 0;
  lines.each([&](std::int64_t row, bool is_real) {
    if (!is_real) return;
    const std::int64_t target = loss.targets[row];
    const bool counts = target != loss.ignored;
    const T g = loss.kind == CrossEntropy::Kind::each ? gradient[row] : *gradient / *loss.divisor;
    const T top = loss.tops[row];
    const T log_total = loss.log_totals[row];
    const T own = counts ? loss.kept * loss.weight_of(target) : 0;
    lines.walk<lanes>(loss.classes, [&](std::int64_t first, int count) {
      const std::int64_t at = row * loss.classes + first;
      Packet<T> x = load<T, lanes>(loss.logits + at, count);
#pragma unroll
      for (int i = 0; i < lanes; ++i) {
        T share = first + i == target ? own : 0;
        if (loss.spread != 0 && i < count) share += loss.spread * loss.weight_of(first + i);
        x[i] = counts ? (exp(x[i] - top - log_total) * (own + all_spread) - share) * g : 0;
      }
      store(x, out + at, count);
    });
  });
}

template <class T>
void run(Queue& queue, const CrossEntropy& plan, const Tensor& logits, const Tensor& gradient,
         T* out) {
  const Loss<T> loss(plan, logits);
  const Lines lines(loss.rows, ceil_div(loss.classes, lanes_of<T>), false);
  if (gradient.defined())
    return launch(queue, backward_kernel<T>, lines.grid(), loss, lines, gradient.data<T>(), out);
  const bool each = plan.kind == CrossEntropy::Kind::each;
  launch(queue, rows_kernel<T>, lines.grid(), loss, lines, each ? out : loss.losses);
  if (each) return;
  const unsigned threads = power_of_two(std::max<std::int64_t>(loss.rows, warp_size), 1024);
  launch(queue, total_kernel<T>, {1, threads}, loss, out);
}

}  // namespace

void CudaBackend::cross_entropy(const CrossEntropy& plan, const Tensor& logits,
                                const Tensor& gradient, const Tensor& out) {
  dispatch_wide("cross_entropy", out.dtype(),
                [&]<class T>() { run(queue_, plan, logits, gradient, out.data<T>()); });
}

}  // namespace ember::detail::cuda
