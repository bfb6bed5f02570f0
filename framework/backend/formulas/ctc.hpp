#pragma once

// The forward-backward algorithm of CTC (Graves et al., 2006), in logarithms. A target's states are
// its labels, with a blank before, between and after them.

#include <cmath>
#include <cstdint>
#include <limits>

#include "framework/backend/formulas/portable.hpp"
#include "framework/backend/plans/ctc.hpp"

namespace ember::detail {

/// A `Ctc` as addresses.
template <class T>
struct CtcBatch {
  /// Backward needs room for `log_beta`, as large as `log_alpha`.
  CtcBatch(const Ctc& plan, const Tensor& room)
      : blank(plan.blank),
        frames(plan.log_probs.size(0)),
        size(plan.log_probs.size(1)),
        classes(plan.log_probs.size(2)),
        log_probs(plan.log_probs.data<const T>()),
        labels(plan.labels.data<const std::int64_t>()),
        starts(plan.starts.data<const std::int64_t>()),
        input_lengths(plan.input_lengths.data<const std::int64_t>()),
        target_lengths(plan.target_lengths.data<const std::int64_t>()),
        upstream(plan.upstream.data_or_null<const T>()),
        losses(plan.losses.data<T>()),
        log_alpha(plan.log_alpha.data<T>()),
        log_beta(room.data_or_null<T>()),
        gradient(plan.gradient.data_or_null<T>()) {}

  std::int64_t blank;
  std::int64_t frames;
  std::int64_t size;
  std::int64_t classes;
  const T* log_probs;
  const std::int64_t* labels;
  const std::int64_t* starts;
  const std::int64_t* input_lengths;
  const std::int64_t* target_lengths;
  const T* upstream;
  T* losses;
  T* log_alpha;
  T* log_beta;
  T* gradient;
};

/// The frames and states of one sequence. The states of a frame may be computed in any order.
template <class T>
class CtcLattice {
 public:
  EMBER_PORTABLE CtcLattice(const CtcBatch<T>& batch, std::int64_t sequence)
      : batch_(batch),
        sequence_(sequence),
        labels_(batch.labels + batch.starts[sequence]),
        frames_(batch.input_lengths[sequence]),
        states_(2 * batch.target_lengths[sequence] + 1),
        first_(batch.frames * (2 * batch.starts[sequence] + sequence)) {}

  [[nodiscard]] EMBER_PORTABLE std::int64_t frames() const { return frames_; }
  [[nodiscard]] EMBER_PORTABLE std::int64_t states() const { return states_; }

  /// Alpha sums the paths up to this state, with its emission. It needs the frame before.
  EMBER_PORTABLE void find_alpha(std::int64_t t, std::int64_t s) const {
    T sum = alpha(t - 1, s);
    if (s > 0) sum = log_add(sum, alpha(t - 1, s - 1));
    if (skips_to(s)) sum = log_add(sum, alpha(t - 1, s - 2));
    batch_.log_alpha[place(t, s)] = sum + batch_.log_probs[emission(t, s)];
  }

  EMBER_PORTABLE void find_loss() const {
    const T last = alpha(frames_ - 1, states_ - 1);
    batch_.losses[sequence_] =
        0 - (states_ > 1 ? log_add(last, alpha(frames_ - 1, states_ - 2)) : last);
  }

  /// Beta sums the paths from this state on, without its emission. It needs the frame after.
  EMBER_PORTABLE void find_beta(std::int64_t t, std::int64_t s) const {
    T sum = s + 2 >= states_ ? 0 : impossible();
    if (t + 1 < frames_) {
      sum = onward(t + 1, s);
      if (s + 1 < states_) sum = log_add(sum, onward(t + 1, s + 1));
      if (s + 2 < states_ && skips_to(s + 2)) sum = log_add(sum, onward(t + 1, s + 2));
    }
    batch_.log_beta[place(t, s)] = sum;
  }

  /// A class's gradient at a frame is minus the share of all paths that emit it there.
  EMBER_PORTABLE void find_gradient(std::int64_t t) const {
    const T loss = batch_.losses[sequence_];
    const T g = batch_.upstream[sequence_];
    if (g == 0 && loss == -impossible()) return;
    for (std::int64_t s = 0; s < states_; ++s) {
      batch_.gradient[emission(t, s)] -=
          g * std::exp(alpha(t, s) + batch_.log_beta[place(t, s)] + loss);
    }
  }

 private:
  EMBER_PORTABLE static constexpr T impossible() { return -std::numeric_limits<T>::infinity(); }

  EMBER_PORTABLE static T log_add(T a, T b) {
    if (a == impossible()) return b;
    if (b == impossible()) return a;
    return (a > b ? a : b) + std::log(1 + std::exp(-std::abs(a - b)));
  }

  [[nodiscard]] EMBER_PORTABLE std::int64_t place(std::int64_t t, std::int64_t s) const {
    return first_ + t * states_ + s;
  }
  /// The place of a state's class among the log-probabilities.
  [[nodiscard]] EMBER_PORTABLE std::int64_t emission(std::int64_t t, std::int64_t s) const {
    return (t * batch_.size + sequence_) * batch_.classes +
           (s % 2 == 0 ? batch_.blank : labels_[s / 2]);
  }
  /// A path may leave out the blank between two labels that differ.
  [[nodiscard]] EMBER_PORTABLE bool skips_to(std::int64_t s) const {
    return s % 2 == 1 && s > 1 && labels_[s / 2] != labels_[s / 2 - 1];
  }
  /// Before the first frame, every path is in the first state.
  [[nodiscard]] EMBER_PORTABLE T alpha(std::int64_t t, std::int64_t s) const {
    if (t < 0) return s == 0 ? 0 : impossible();
    return batch_.log_alpha[place(t, s)];
  }
  [[nodiscard]] EMBER_PORTABLE T onward(std::int64_t t, std::int64_t s) const {
    return batch_.log_beta[place(t, s)] + batch_.log_probs[emission(t, s)];
  }

  CtcBatch<T> batch_;
  std::int64_t sequence_;
  const std::int64_t* labels_;
  std::int64_t frames_;
  std::int64_t states_;
  std::int64_t first_;
};

}  // namespace ember::detail
