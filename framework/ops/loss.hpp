#pragma once

#include <cstdint>

#include "framework/autograd/variable.hpp"

namespace ember {

/// How the losses of a batch's items are combined.
enum class Reduction : std::uint8_t { none, mean, sum };

/// The options of `cross_entropy`.
struct CrossEntropyOptions {
  Variable weight = {};              ///< one for each class
  std::int64_t ignore_index = -100;  ///< items with this target do not count
  Reduction reduction = Reduction::mean;
  double label_smoothing = 0;  ///< the share of each target that is spread over all classes
};

/// The options of `nll_loss`, as for `cross_entropy`.
struct NllLossOptions {
  Variable weight = {};
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
};

/// The options of `mse_loss` and `l1_loss`.
struct LossOptions {
  Reduction reduction = Reduction::mean;
};

/// The options of `huber_loss`.
struct HuberLossOptions {
  Reduction reduction = Reduction::mean;
  double delta = 1;
};

/// The options of `smooth_l1_loss`.
struct SmoothL1LossOptions {
  Reduction reduction = Reduction::mean;
  double beta = 1;
};

/// As `Reduction`. `batchmean` divides the sum by the first extent, which gives the mean
/// divergence.
enum class KlReduction : std::uint8_t { none, mean, sum, batchmean };

/// The options of `kl_div`.
struct KlDivOptions {
  KlReduction reduction = KlReduction::mean;
  bool log_target = false;  ///< the target holds log-probabilities too
};

/// The options of `binary_cross_entropy`.
struct BinaryCrossEntropyOptions {
  Variable weight = {};  ///< broadcasts to the input, and multiplies each loss
  Reduction reduction = Reduction::mean;
};

/// The options of `binary_cross_entropy_with_logits`. Both weights broadcast to the logits.
struct BinaryCrossEntropyWithLogitsOptions {
  Variable weight = {};  ///< multiplies each loss
  Reduction reduction = Reduction::mean;
  Variable pos_weight = {};  ///< multiplies the part of each loss that a target of 1 has
};

/// The options of `triplet_margin_loss`.
struct TripletMarginLossOptions {
  double margin = 1;
  double p = 2;       ///< the order of the norm
  double eps = 1e-6;  ///< added to each element of a difference
  bool swap = false;  ///< measure the negative from the positive, where that is nearer
  Reduction reduction = Reduction::mean;
};

/// The options of `margin_ranking_loss` and `cosine_embedding_loss`.
struct MarginLossOptions {
  double margin = 0;
  Reduction reduction = Reduction::mean;
};

/// The loss of logits [classes] or [batch, classes, ...]. `target` holds class indices, and lacks
/// the class dimension, or it holds probabilities, and has the logits' shape.
[[nodiscard]] Variable cross_entropy(const Variable& input, const Variable& target,
                                     const CrossEntropyOptions& options = {});

/// The negative of the log-probabilities [classes] or [batch, classes, ...] at the class indices in
/// `target`. The mean is divided by the summed weights of the items that count.
[[nodiscard]] Variable nll_loss(const Variable& input, const Variable& target,
                                const NllLossOptions& options = {});

/// The cross entropy of `sigmoid(input)` against probabilities of the same shape, accurate for
/// logits of any size.
[[nodiscard]] Variable binary_cross_entropy_with_logits(
    const Variable& input, const Variable& target,
    const BinaryCrossEntropyWithLogitsOptions& options = {});

/// The same for probabilities from 0 to 1. No logarithm counts as below -100.
[[nodiscard]] Variable binary_cross_entropy(const Variable& input, const Variable& target,
                                            const BinaryCrossEntropyOptions& options = {});

/// The squared difference. As in the losses below, `input` and `target` broadcast.
[[nodiscard]] Variable mse_loss(const Variable& input, const Variable& target,
                                const LossOptions& options = {});
/// The absolute difference.
[[nodiscard]] Variable l1_loss(const Variable& input, const Variable& target,
                               const LossOptions& options = {});
/// Half the squared difference up to `delta`, and beyond it a line of that slope.
[[nodiscard]] Variable huber_loss(const Variable& input, const Variable& target,
                                  const HuberLossOptions& options = {});
/// `huber_loss` divided by `beta`, so that its line has a slope of 1.
[[nodiscard]] Variable smooth_l1_loss(const Variable& input, const Variable& target,
                                      const SmoothL1LossOptions& options = {});
/// `target * (log(target) - input)` for log-probabilities `input`, and 0 where `target` is 0.
[[nodiscard]] Variable kl_div(const Variable& input, const Variable& target,
                              const KlDivOptions& options = {});

/// `max(distance(anchor, positive) - distance(anchor, negative) + margin, 0)`, for vectors along
/// the last dimension. As in the losses below, the inputs have one rank, and broadcast.
[[nodiscard]] Variable triplet_margin_loss(const Variable& anchor, const Variable& positive,
                                           const Variable& negative,
                                           const TripletMarginLossOptions& options = {});
/// `max(margin - target * (input1 - input2), 0)`, where a target of 1 ranks `input1` higher, and -1
/// `input2`.
[[nodiscard]] Variable margin_ranking_loss(const Variable& input1, const Variable& input2,
                                           const Variable& target,
                                           const MarginLossOptions& options = {});
/// For vectors [batch, size] or [size]: `1 - cosine` where the target is 1, `max(cosine - margin,
/// 0)` where it is -1, and otherwise 0.
[[nodiscard]] Variable cosine_embedding_loss(const Variable& input1, const Variable& input2,
                                             const Variable& target,
                                             const MarginLossOptions& options = {});

}  // namespace ember
