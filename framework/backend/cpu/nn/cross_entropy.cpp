// Cross entropy against class indices. The forward pass stores nothing the size of the logits: the
// backward pass rebuilds each row's probabilities from two numbers.

#include <numeric>

#include "framework/backend/cpu/cpu.hpp"
#include "framework/core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/cross_entropy.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/lines-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

/// The elements that are worth a thread's while.
constexpr std::int64_t grain = 16384;

/// A row's loss is the sum over classes of `-share * log(probability)`. The target's share is
/// `kept_` times its weight, and smoothing gives every class `spread_` times its weight more.
template <class T>
class Loss {
 public:
  Loss(const CrossEntropy& plan, const Tensor& logits)
      : kind_(plan.kind),
        rows_(logits.size(0)),
        line_{logits.size(1)},
        logits_(logits.data<T>()),
        targets_(plan.targets.data<std::int64_t>()),
        weights_(plan.weights.data_or_null<T>()),
        ignored_(plan.ignored),
        kept_(static_cast<T>(1 - plan.smoothing)),
        spread_(static_cast<T>(plan.smoothing / static_cast<double>(line_.length))),
        tops_(plan.memo.data<T>()),
        log_totals_(tops_ + rows_),
        losses_(log_totals_ + rows_),
        divisor_(losses_ + rows_) {
    if (plan.smoothing > 0) {
      all_spread_ = spread_ * sum([&](Spot at) EMBER_INLINED { return weights_at(at); });
    }
  }

  void forward(T* out) const {
    T* const losses = kind_ == CrossEntropy::Kind::each ? out : losses_;
    for_rows([&](std::int64_t begin, std::int64_t end) HWY_ATTR {
      normalise(begin, end);
      for (std::int64_t row = begin; row < end; ++row) losses[row] = loss_of(row);
    });
    *divisor_ = kind_ == CrossEntropy::Kind::mean ? static_cast<T>(counted_weight()) : 1;
    if (losses != out)
      *out = static_cast<T>(std::accumulate(losses, losses + rows_, 0.0) / *divisor_);
  }

  void backward(const T* gradient, T* out) const {
    const bool each = kind_ == CrossEntropy::Kind::each;
    for_rows([&](std::int64_t begin, std::int64_t end) HWY_ATTR {
      for (std::int64_t row = begin; row < end; ++row) {
        slope_of(row, gradient[each ? row : 0] / *divisor_, out + row * line_.length);
      }
    });
  }

 private:
  void for_rows(FunctionRef<void(std::int64_t, std::int64_t)> body) const {
    parallel_for(rows_, ceil_div(grain, std::max(line_.length, Pack<T>::lanes)), body);
  }

  template <class Term>
  HWY_INLINE T sum(Term term) const {
    return hn::GetLane(line_.fold(Plus(), term).raw);
  }
  HWY_INLINE Pack<T> weights_at(Spot at) const { return weights_ ? at(weights_) : Pack<T>(1); }
  T weight_of(std::int64_t target) const { return weights_ ? weights_[target] : 1; }
  const T* logits_of(std::int64_t row) const { return logits_ + row * line_.length; }

  double counted_weight() const {
    if (!weights_)
      return static_cast<double>(rows_ - std::count(targets_, targets_ + rows_, ignored_));
    double total = 0;
    for (std::int64_t row = 0; row < rows_; ++row) {
      if (targets_[row] != ignored_) total += weights_[targets_[row]];
    }
    return total;
  }

  /// Kept apart, a row's top and log total lose nothing however large the logits are.
  void normalise(std::int64_t begin, std::int64_t end) const {
    for (std::int64_t row = begin; row < end; ++row) {
      const Exponentials<T> found = exponentials(line_, logits_of(row));
      tops_[row] = hn::GetLane(found.top.raw);
      log_totals_[row] = hn::GetLane(divisor(found).raw);
    }
    T* const totals = log_totals_ + begin;
    Along<T>{end - begin}.each([&](Spot at) EMBER_INLINED { at.put(log(at(totals)), totals); });
  }

  HWY_INLINE T loss_of(std::int64_t row) const {
    const std::int64_t target = targets_[row];
    if (target == ignored_) return 0;
    const T* const x = logits_of(row);
    const T top = tops_[row];
    const T log_total = log_totals_[row];
    const T plain = kept_ * weight_of(target) * (top - x[target] + log_total);
    if (spread_ == 0) return plain;
    return plain + spread_ * sum([&](Spot at) EMBER_INLINED {
                     return weights_at(at) * (top - at(x) + log_total);
                   });
  }

  HWY_INLINE void slope_of(std::int64_t row, T gradient, T* out) const {
    const std::int64_t target = targets_[row];
    if (target == ignored_) return void(std::fill_n(out, line_.length, T{0}));
    const T* const x = logits_of(row);
    const T top = tops_[row];
    const T log_total = log_totals_[row];
    const T own = kept_ * weight_of(target);
    const T all_shares = own + all_spread_;
    const T spread = spread_;
    line_.each([&](Spot at) EMBER_INLINED {
      Pack<T> share = select(lane_numbers<T>() == target - at.index, own, 0);
      if (spread != 0) share = share + spread * weights_at(at);
      at.put((exp(at(x) - top - log_total) * all_shares - share) * gradient, out);
    });
  }

  CrossEntropy::Kind kind_;
  std::int64_t rows_;
  Along<T> line_;
  const T* logits_;
  const std::int64_t* targets_;
  const T* weights_;
  std::int64_t ignored_;
  T kept_;
  T spread_;
  T all_spread_ = 0;
  // The parts of the memo.
  T* tops_;
  T* log_totals_;
  T* losses_;
  T* divisor_;
};

template <class T>
void run(const CrossEntropy& plan, const Tensor& logits, const Tensor& gradient,
         const Tensor& out) {
  const Loss<T> loss(plan, logits);
  if (gradient.defined()) return loss.backward(gradient.data<T>(), out.data<T>());
  loss.forward(out.data<T>());
}

void loss_kernel(const CrossEntropy& plan, const Tensor& logits, const Tensor& gradient,
                 const Tensor& out) {
  (out.dtype() == DType::float32 ? run<float> : run<double>)(plan, logits, gradient, out);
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
