#pragma once

#include <cstdint>

#include "framework/core/tensor/tensor.hpp"

namespace ember::detail {

/// Connectionist temporal classification. The tensors are contiguous and checked. Floats are all
/// float32 or all float64, and integers are int64.
struct Ctc {
  std::int64_t blank = 0;
  Tensor log_probs;       ///< [frames, batch, classes]
  Tensor labels;          ///< flat: the targets in order, perhaps with padding between them
  Tensor starts;          ///< [batch]: of each target among the labels
  Tensor input_lengths;   ///< [batch]
  Tensor target_lengths;  ///< [batch]

  // Forward writes these, and backward reads them.
  Tensor losses = {};     ///< [batch]
  Tensor log_alpha = {};  ///< [frames * (2 * labels + batch)], for the kernel's own use

  // Backward alone has these.
  Tensor upstream = {};  ///< [batch]; an infinite loss with a gradient of 0 adds nothing
  Tensor gradient = {};  ///< of `log_probs`; it comes filled with zeros
};

}  // namespace ember::detail
