#pragma once

// Descriptors of the normalisation kernels. Their tensors are contiguous and never empty. The
// input, the result and their gradients share a float dtype, and the others have it widened.

#include <cmath>
#include <cstdint>

#include "framework/backend/formulas/portable.hpp"
#include "framework/core/tensor/tensor.hpp"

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

/// A plan unpacked into extents and pointers, as the kernels of every back end take it.
template <class S>
struct NormalizationArgs {
  using T = Widened<S>;

  explicit NormalizationArgs(const Normalization& plan)
      : kind(plan.kind),
        batch(plan.input.size(0)),
        channels(plan.input.size(1)),
        inner(plan.input.size(2)),
        groups(plan.groups),
        eps(static_cast<T>(plan.eps)),
        input(plan.input.data<S>()),
        weight(plan.weight.data_or_null<T>()),
        bias(plan.bias.data_or_null<T>()),
        mean(plan.mean.data<T>()),
        variance(plan.variance.data<T>()) {}

  [[nodiscard]] EMBER_PORTABLE T inverse_std(T set_variance) const {
    return 1 / std::sqrt(set_variance + eps);
  }

  Normalization::Kind kind;
  std::int64_t batch;
  std::int64_t channels;
  std::int64_t inner;
  std::int64_t groups;
  T eps;
  const S* input;
  const T* weight;  ///< may be null
  const T* bias;    ///< may be null
  T* mean;
  T* variance;
};

/// Backward reads `upstream`, and writes the others.
struct NormalizationGradients {
  Tensor upstream;
  Tensor input;   ///< undefined where it is not wanted
  Tensor affine;  ///< [2, channels]: the weight's and the bias's, even where there are none
};

}  // namespace ember::detail
