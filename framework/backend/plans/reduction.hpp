#pragma once

// Descriptors of the kernels that reduce along dimensions.

#include <cstdint>

#include "framework/core/tensor/tensor.hpp"

namespace ember::detail {

/// What `Backend::reduce` computes. Integers wrap, and NaN wins a maximum or minimum.
struct Reduce {
  enum class Kind : std::uint8_t {
    sum,
    prod,
    max,
    min,
    any,
    all,
    // The rest give floats.
    mean,
    logsumexp,
    variance,  ///< divided by the count less `parameter`
    stddev,    ///< the root of that
    norm,      ///< of order `parameter`
  };

  Kind kind = Kind::sum;
  double parameter = 0;
  /// Optional int64 result of max and min, shaped as `out`: the first extremum's index among the
  /// reduced elements, in row-major order.
  Tensor positions = {};
};

/// What `Backend::softmax` computes.
struct Softmax {
  int dim = 0;
  bool logarithm = false;
  /// If defined, the kernel runs backward: its input is the forward result, whose gradient this is.
  Tensor gradient = {};
};

/// The cross entropy of logits [rows, classes] against one class per row. Every tensor here is
/// contiguous, and has the logits' dtype unless it says otherwise.
struct CrossEntropy {
  enum class Kind : std::uint8_t { each, mean, sum };

  Kind kind = Kind::mean;
  Tensor targets = {};  ///< int64 [rows]: each a class or `ignored`
  Tensor weights = {};  ///< optional [classes]
  std::int64_t ignored = 0;
  double smoothing = 0;
  /// [saved_stats_size(rows)]: what the forward pass leaves for the backward pass.
  Tensor saved_stats = {};

  [[nodiscard]] static std::int64_t saved_stats_size(std::int64_t rows) { return 3 * rows + 1; }
};

}  // namespace ember::detail
