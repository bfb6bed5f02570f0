// Cross entropy against class indices. The forward pass stores nothing the size of the logits: the
// backward pass rebuilds each row's probabilities from two numbers.

#include <numeric>

#include "framework/backend/cpu/cpu.hpp"
#include "framework/core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/nn/cross_entropy.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/reduce/lines-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

/// The fewest elements per task.
constexpr std::int64_t grain = 16384;
/// Rows up to this long that would leave lanes idle are transposed, to take a lane each.
constexpr std::int64_t short_row = 10;

/// A row's loss is the sum over classes of `-share * log(probability)`. The target's share is
/// `confidence_` times its weight, and smoothing gives every class `smoothing_` times its weight
/// more.
template <class S>
class Loss {
  using T = Widened<S>;

 public:
  Loss(const CrossEntropy& plan, const Tensor& logits)
      : kind_(plan.kind),
        rows_(plan.targets.numel()),
        inner_(logits.shape().slice(2, logits.dim()).numel()),
        line_{logits.size(1)},
        logits_(logits.data<S>()),
        targets_(plan.targets.data<std::int64_t>()),
        weights_(plan.weights.data_or_null<T>()),
        ignored_(plan.ignored),
        confidence_(static_cast<T>(1 - plan.smoothing)),
        smoothing_(static_cast<T>(plan.smoothing / static_cast<double>(line_.length))),
        maxima_(plan.saved_stats.data<T>()),
        log_totals_(maxima_ + rows_),
        losses_(log_totals_ + rows_),
        divisor_(losses_ + rows_) {
    if (plan.smoothing > 0) {
      total_smoothing_ = smoothing_ * sum([&](Cursor at) EMBER_INLINED { return weights_at(at); });
    }
  }

  void forward(T* out) const {
    T* const losses = kind_ == CrossEntropy::Kind::each ? out : losses_;
    if (takes_columns()) {
      for_columns(nullptr,
                  [&](const Columns& some) HWY_ATTR { forward_columns(some, losses + some.row); });
    } else {
      for_rows([&](std::int64_t begin, std::int64_t end) HWY_ATTR {
        normalise(begin, end);
        for (std::int64_t row = begin; row < end; ++row) losses[row] = loss_of(row);
      });
    }
    *divisor_ = kind_ == CrossEntropy::Kind::mean ? static_cast<T>(counted_weight()) : 1;
    if (losses != out)
      *out = static_cast<T>(std::accumulate(losses, losses + rows_, 0.0) / *divisor_);
  }

  void backward(const T* gradient, S* out) const {
    const bool each = kind_ == CrossEntropy::Kind::each;
    if (takes_columns()) {
      return for_columns(out, [&](const Columns& some) HWY_ATTR {
        const Pack<T> own = each ? load(gradient + some.row, some.walk.lines) : Pack<T>(*gradient);
        backward_columns(some, own / *divisor_);
      });
    }
    for_rows([&](std::int64_t begin, std::int64_t end) HWY_ATTR {
      for (std::int64_t row = begin; row < end; ++row) {
        backward_row(row, gradient[each ? row : 0] / *divisor_, out + row * line_.length);
      }
    });
  }

 private:
  static constexpr std::int64_t lanes = Pack<T>::lanes;

  /// Rows that lie side by side, one in each lane.
  struct Columns {
    std::int64_t row;  ///< the first
    const S* logits;
    S* gradients;
    ColumnWalk<T> walk;
  };

  bool takes_columns() const {
    return inner_ > 1 || (line_.length <= short_row && line_.length % lanes != 0);
  }

  /// `gradients` is null in the forward pass.
  void for_columns(S* gradients, FunctionRef<void(const Columns&)> body) const {
    if (rows_ == 0) return;
    const std::int64_t length = line_.length;
    const std::int64_t abreast = inner_ > 1 ? inner_ : rows_;
    const std::int64_t groups = ceil_div(abreast, lanes);
    const auto take = [&](std::int64_t item, std::int64_t first) {
      const std::int64_t row = item * abreast + first, lines = std::min(lanes, abreast - first);
      if (inner_ > 1) {
        const std::int64_t start = item * inner_ * length + first;
        return body({row,
                     logits_ + start,
                     gradients ? gradients + start : nullptr,
                     {length, inner_, lines}});
      }
      S given[short_row * lanes], found[short_row * lanes];
      for (std::int64_t j = 0; j < length; ++j) {
        for (std::int64_t i = 0; i < lines; ++i) given[j * lanes + i] = logits_of(row + i)[j];
      }
      body({row, given, found, {length, lanes, lines}});
      for (std::int64_t j = 0; gradients && j < length; ++j) {
        for (std::int64_t i = 0; i < lines; ++i)
          gradients[(row + i) * length + j] = found[j * lanes + i];
      }
    };
    parallel_for(rows_ / abreast * groups, ceil_div(grain, length * lanes),
                 [&](std::int64_t begin, std::int64_t end) {
                   for (std::int64_t group = begin; group < end; ++group)
                     take(group / groups, group % groups * lanes);
                 });
  }

  void for_rows(FunctionRef<void(std::int64_t, std::int64_t)> body) const {
    parallel_for(rows_, ceil_div(grain, std::max(line_.length, lanes)), body);
  }

  template <class Term>
  HWY_INLINE T sum(Term term) const {
    return hn::GetLane(line_.fold(SumOp(), term).raw);
  }
  HWY_INLINE Pack<T> weights_at(Cursor at) const { return weights_ ? at(weights_) : Pack<T>(1); }
  T weight_of(std::int64_t target) const { return weights_ ? weights_[target] : 1; }
  T smoothing_of(std::int64_t i) const { return smoothing_ == 0 ? 0 : smoothing_ * weight_of(i); }
  const S* logits_of(std::int64_t row) const { return logits_ + row * line_.length; }

  double counted_weight() const {
    if (!weights_)
      return static_cast<double>(rows_ - std::count(targets_, targets_ + rows_, ignored_));
    double total = 0;
    for (std::int64_t row = 0; row < rows_; ++row) {
      if (targets_[row] != ignored_) total += weights_[targets_[row]];
    }
    return total;
  }

  /// Keeping a row's maximum and the log of its sum apart loses no precision, however large the
  /// logits are.
  void normalise(std::int64_t begin, std::int64_t end) const {
    for (std::int64_t row = begin; row < end; ++row) {
      const MaxAndSumExp<T> found = max_and_sum_exp(line_, logits_of(row));
      maxima_[row] = hn::GetLane(found.max.raw);
      log_totals_[row] = hn::GetLane(divisor(found).raw);
    }
    T* const totals = log_totals_ + begin;
    RowWalk<T>{end - begin}.each([&](Cursor at) EMBER_INLINED { at.put(log(at(totals)), totals); });
  }

  /// A class without a share adds nothing, even if its logit is -inf.
  static HWY_INLINE Pack<T> weighted(Pack<T> shares, Pack<T> terms) {
    return select(shares == 0 && isinf(terms), 0, shares * terms);
  }

  /// The part of a row's loss that is not smoothing.
  HWY_INLINE T target_loss(std::int64_t row, T logit) const {
    const T own = confidence_ * weight_of(targets_[row]);
    const T term = maxima_[row] - logit + log_totals_[row];
    return own == 0 && std::isinf(term) ? 0 : own * term;
  }

  HWY_INLINE T loss_of(std::int64_t row) const {
    const std::int64_t target = targets_[row];
    if (target == ignored_) return 0;
    const S* const x = logits_of(row);
    const T plain = target_loss(row, x[target]);
    if (smoothing_ == 0) return plain;
    const T max = maxima_[row];
    const T log_total = log_totals_[row];
    return plain + smoothing_ * sum([&](Cursor at) EMBER_INLINED {
                     return weighted(weights_at(at), max - at(x) + log_total);
                   });
  }

  HWY_INLINE void forward_columns(const Columns& some, T* losses) const {
    const S* const x = some.logits;
    const MaxAndSumExp<T> found = max_and_sum_exp(some.walk, x);
    const Pack<T> log_total = log(divisor(found));
    store(found.max, maxima_ + some.row, some.walk.lines);
    store(log_total, log_totals_ + some.row, some.walk.lines);
    T smoothed[lanes] = {};
    if (smoothing_ != 0) {
      const auto term = [&](Cursor at) EMBER_INLINED {
        return weighted(weight_of(at.index), found.max - at(x) + log_total);
      };
      store(smoothing_ * some.walk.fold(SumOp(), term), smoothed);
    }
    for (std::int64_t i = 0; i < some.walk.lines; ++i) {
      const std::int64_t target = targets_[some.row + i];
      losses[i] = target == ignored_
                      ? 0
                      : target_loss(some.row + i, x[target * some.walk.stride + i]) + smoothed[i];
    }
  }

  /// Treats no class as the target at first, and then writes the targets' gradients again.
  HWY_INLINE void backward_columns(const Columns& some, Pack<T> gradient) const {
    const S* const x = some.logits;
    S* const out = some.gradients;
    const std::int64_t* const targets = targets_ + some.row;
    T counts[lanes] = {}, owns[lanes] = {}, shares[lanes] = {}, picked[lanes] = {};
    for (std::int64_t i = 0; i < some.walk.lines; ++i) {
      if (targets[i] == ignored_) continue;
      counts[i] = 1;
      owns[i] = confidence_ * weight_of(targets[i]);
      shares[i] = owns[i] + smoothing_of(targets[i]);
      picked[i] = x[targets[i] * some.walk.stride + i];
    }
    const Mask<T> is_counted = load(counts) != 0;
    const Pack<T> max = load(maxima_ + some.row, some.walk.lines);
    const Pack<T> log_total = load(log_totals_ + some.row, some.walk.lines);
    const Pack<T> all_shares = load(owns) + total_smoothing_;
    const auto slope = [&](Pack<T> logit, Pack<T> share) EMBER_INLINED {
      return select(is_counted, (exp(logit - max - log_total) * all_shares - share) * gradient, 0);
    };
    some.walk.each([&](Cursor at)
                       EMBER_INLINED { at.put(slope(at(x), smoothing_of(at.index)), out); });
    S of_targets[lanes];
    store(slope(load(picked), load(shares)), of_targets);
    for (std::int64_t i = 0; i < some.walk.lines; ++i) {
      if (targets[i] != ignored_) out[targets[i] * some.walk.stride + i] = of_targets[i];
    }
  }

  HWY_INLINE void backward_row(std::int64_t row, T gradient, S* out) const {
    const std::int64_t target = targets_[row];
    if (target == ignored_) return void(std::fill_n(out, line_.length, S{0}));
    const S* const x = logits_of(row);
    const T max = maxima_[row];
    const T log_total = log_totals_[row];
    const T own = confidence_ * weight_of(target);
    const T all_shares = own + total_smoothing_;
    const T smoothing = smoothing_;
    line_.each([&](Cursor at) EMBER_INLINED {
      Pack<T> share = select(lane_indices<T>() == target - at.index, own, 0);
      if (smoothing != 0) share = share + smoothing * weights_at(at);
      at.put((exp(at(x) - max - log_total) * all_shares - share) * gradient, out);
    });
  }

  CrossEntropy::Kind kind_;
  std::int64_t rows_;
  std::int64_t inner_;  ///< from one class of a row to the next
  RowWalk<T> line_;
  const S* logits_;
  const std::int64_t* targets_;
  const T* weights_;
  std::int64_t ignored_;
  T confidence_;
  T smoothing_;
  T total_smoothing_ = 0;
  // The parts of `saved_stats`.
  T* maxima_;
  T* log_totals_;
  T* losses_;
  T* divisor_;
};

template <class S, class T = Widened<S>>
void run(const CrossEntropy& plan, const Tensor& logits, const Tensor& gradient,
         const Tensor& out) {
  const Loss<S> loss(plan, logits);
  if (gradient.defined()) return loss.backward(gradient.data<T>(), out.data<S>());
  loss.forward(out.data<T>());
}

void loss_kernel(const CrossEntropy& plan, const Tensor& logits, const Tensor& gradient,
                 const Tensor& out) {
  dispatch_floating("cross_entropy", logits.dtype(),
                    [&]<class S>() { run<S>(plan, logits, gradient, out); });
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

void CpuBackend::cross_entropy(const CrossEntropy& plan, const Tensor& logits,
                               const Tensor& gradient, const Tensor& out) {
  EMBER_FOR_TARGET(loss_kernel)(plan, logits, gradient, out);
}

}  // namespace ember::detail::cpu
#endif
