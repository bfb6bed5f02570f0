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

/// The loss of logits [classes] or [batch, classes, ...]. `target` holds class indices, and lacks
/// the class dimension, or it holds probabilities, and has the logits' shape.
[[nodiscard]] Variable cross_entropy(const Variable& input, const Variable& target,
                                     const CrossEntropyOptions& options = {});

}  // namespace ember
