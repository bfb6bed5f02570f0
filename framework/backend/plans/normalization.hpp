#pragma once

// Descriptors of the normalisation kernels. Their tensors are contiguous and never empty, and all
// are float32 or all float64.

#include <cstdint>

#include "framework/core/tensor.hpp"

namespace ember::detail {

/// `(input - mean) / sqrt(variance + eps) * weight + bias`, for each set of elements that share a
/// mean and a variance.
struct Normalization {
  enum class Kind : std::uint8_t {
    group,  ///< a set is a group of an item's channels; layer norm has one group
    rms,    ///< the same, about a mean of 0
    batch,  ///< a set is a channel of all items
    fixed,  ///< the same, but the statistics are given, and backward takes them as constants
  };

  Kind kind = Kind::group;
  std::int64_t groups = 1;  ///< for `batch` and `fixed`, as many as channels
  double eps = 0;
  Tensor input = {};   ///< [batch, channels, inner]
  Tensor weight = {};  ///< [channels], or undefined
  Tensor bias = {};    ///< likewise; backward does not read it
  /// [sets()]. Forward writes both unless they are `fixed`, and backward reads them.
  Tensor mean = {};
  Tensor variance = {};  ///< without Bessel's correction

  [[nodiscard]] bool spans_batch() const { return kind == Kind::batch || kind == Kind::fixed; }
  [[nodiscard]] std::int64_t sets() const {
    return spans_batch() ? groups : input.size(0) * groups;
  }
};

/// Backward reads `upstream`, and writes the others.
struct NormalizationGradients {
  Tensor upstream;
  Tensor input;   ///< undefined where it is not wanted
  Tensor affine;  ///< [2, channels]: the weight's and the bias's, even where there are none
};

}  // namespace ember::detail
