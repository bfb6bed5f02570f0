#pragma once

#include <cstdint>

#include "framework/ops/loss.hpp"

namespace ember {

/// The options of `ctc_loss`.
struct CtcLossOptions {
  std::int64_t blank = 0;  ///< the class that stands for no label
  /// The mean first divides each loss by its target's length.
  Reduction reduction = Reduction::mean;
  /// A target that its input is too short for has a loss and a gradient of 0, not an infinite loss.
  bool zero_infinity = false;
};

/// Connectionist temporal classification: the negative log-probability of each target, over all its
/// alignments to `log_probs` [frames, batch, classes] or [frames, classes]. The `targets` are
/// padded, [batch, longest], or concatenated. The lengths are integers [batch], on any device.
///
/// The gradient is the true one. PyTorch's adds `exp(log_probs)`, which `log_softmax` then cancels.
[[nodiscard]] Variable ctc_loss(const Variable& log_probs, const Variable& targets,
                                const Variable& input_lengths, const Variable& target_lengths,
                                const CtcLossOptions& options = {});

}  // namespace ember
