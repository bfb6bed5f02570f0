#pragma once

#include <cstdint>
#include <optional>

#include "framework/autograd/variable.hpp"

namespace ember {

/// The options of `batch_norm`.
struct BatchNormOptions {
  Variable weight = {};  ///< [channels], which scales the result
  Variable bias = {};    ///< [channels], which shifts it
  /// Use the batch's own statistics, and move the running ones towards them.
  bool training = false;
  double momentum = 0.1;  ///< the batch's share in that move
  double eps = 1e-5;
};

/// The options of `instance_norm`. Each Variable is [channels].
struct InstanceNormOptions {
  Variable running_mean = {};
  Variable running_var = {};
  Variable weight = {};
  Variable bias = {};
  /// Use each item's own statistics, and move the running ones towards their mean over the batch.
  bool use_input_stats = true;
  double momentum = 0.1;  ///< the batch's share in that move
  double eps = 1e-5;
};

/// The options of `group_norm`.
struct GroupNormOptions {
  Variable weight = {};  ///< [channels]
  Variable bias = {};    ///< [channels]
  double eps = 1e-5;
};

/// The options of `layer_norm`.
struct LayerNormOptions {
  Variable weight = {};  ///< of the normalized shape
  Variable bias = {};    ///< likewise
  double eps = 1e-5;
};

/// The options of `rms_norm`.
struct RMSNormOptions {
  Variable weight = {};  ///< of the normalized shape
  /// By default the machine epsilon of float32, or for a float64 input that of float64.
  std::optional<double> eps = {};
};

/// Brings each channel of `x` [batch, channels, ...] to mean 0 and variance 1. The running
/// statistics are [channels], and may both be `{}` in training.
[[nodiscard]] Variable batch_norm(const Variable& x, const Variable& running_mean,
                                  const Variable& running_var,
                                  const BatchNormOptions& options = {});

/// The same for each channel of each item on its own.
[[nodiscard]] Variable instance_norm(const Variable& x, const InstanceNormOptions& options = {});

/// The same for each item's groups of neighbouring channels.
[[nodiscard]] Variable group_norm(const Variable& x, std::int64_t num_groups,
                                  const GroupNormOptions& options = {});

/// The same over the last dimensions of `x`, whose extents are `normalized_shape`.
[[nodiscard]] Variable layer_norm(const Variable& x, const Shape& normalized_shape,
                                  const LayerNormOptions& options = {});

/// Divides by the root of the mean square over those dimensions, without centring.
[[nodiscard]] Variable rms_norm(const Variable& x, const Shape& normalized_shape,
                                const RMSNormOptions& options = {});

}  // namespace ember
