#pragma once

#include <cstdint>

#include "framework/autograd/variable.hpp"

namespace ember {

struct BatchNormOptions {
  Variable weight = {};  ///< [channels], which scales the result
  Variable bias = {};    ///< [channels], which shifts it
  /// Use the batch's own statistics, and move the running ones towards them.
  bool training = false;
  double momentum = 0.1;  ///< the batch's share in that move
  double eps = 1e-5;
};

struct GroupNormOptions {
  Variable weight = {};  ///< [channels]
  Variable bias = {};    ///< [channels]
  double eps = 1e-5;
};

/// Brings each channel of `x` [batch, channels, ...] to mean 0 and variance 1. The running
/// statistics are [channels], and may both be `{}` in training.
[[nodiscard]] Variable batch_norm(const Variable& x, const Variable& running_mean,
                                  const Variable& running_var,
                                  const BatchNormOptions& options = {});

/// The same for each item's groups of neighbouring channels.
[[nodiscard]] Variable group_norm(const Variable& x, std::int64_t num_groups,
                                  const GroupNormOptions& options = {});

}  // namespace ember
