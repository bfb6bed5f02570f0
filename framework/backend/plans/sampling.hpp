#pragma once

// Descriptors of the kernels that read between elements. Their tensors are contiguous, and their
// floats all float32 or all float64.

#include <cstdint>

#include "framework/core/tensor/tensor.hpp"

namespace ember::detail {

/// How a point of a grid finds its pixels.
struct GridRules {
  enum class Padding : std::uint8_t { zeros, border, reflection };

  bool is_nearest = false;
  Padding padding = Padding::zeros;
  bool align_corners = false;

  /// The pixels that a point reads.
  [[nodiscard]] constexpr int corners() const { return is_nearest ? 1 : 4; }
};

/// Images, read at the points of a grid. No tensor is empty. In float32 a side has at most 2^24
/// pixels, and an image fewer than 2^31.
struct GridSampling {
  GridRules rules;
  Tensor input;  ///< [batch, channels, height, width]
  Tensor grid;   ///< [batch, points, 2]

  Tensor out = {};  ///< [batch, channels, points]; forward alone has it

  // Backward reads `upstream`, and writes those of the others that are defined.
  Tensor upstream = {};
  Tensor input_gradient = {};
  Tensor grid_gradient = {};  ///< not with `is_nearest`
};

/// A `GridSampling` as extents and addresses.
template <class T>
struct GridArgs {
  explicit GridArgs(const GridSampling& plan)
      : rules(plan.rules),
        batch(plan.input.size(0)),
        channels(plan.input.size(1)),
        height(plan.input.size(2)),
        width(plan.input.size(3)),
        points(plan.grid.size(1)),
        input(plan.input.data<const T>()),
        grid(plan.grid.data<const T>()),
        upstream(plan.upstream.data_or_null<const T>()),
        out(plan.out.data_or_null<T>()),
        input_gradient(plan.input_gradient.data_or_null<T>()),
        grid_gradient(plan.grid_gradient.data_or_null<T>()) {}

  GridRules rules;
  std::int64_t batch;
  std::int64_t channels;
  std::int64_t height;
  std::int64_t width;
  std::int64_t points;
  const T* input;
  const T* grid;
  const T* upstream;
  T* out;
  T* input_gradient;
  T* grid_gradient;
};

/// A banded matrix, applied along one axis: element j of the result is the sum over taps t of the
/// element `sources[t][j]` times `weights[t][j]`.
struct Blend {
  Tensor sources;           ///< int64 [taps, results]; no row ever decreases
  Tensor weights;           ///< [taps, results]
  bool transposed = false;  ///< applies the transposed matrix, which gives the gradient
};

/// A `Blend` and its tensors [outer, length, inner] as extents and addresses.
template <class T>
struct BlendArgs {
  BlendArgs(const Blend& plan, const Tensor& from, const Tensor& to)
      : outer(from.size(0)),
        inner(from.size(2)),
        input_length(from.size(1)),
        out_length(to.size(1)),
        taps(plan.sources.size(0)),
        sources(plan.sources.data<const std::int64_t>()),
        weights(plan.weights.data<const T>()),
        input(from.data<const T>()),
        out(to.data<T>()) {}

  std::int64_t outer;
  std::int64_t inner;
  std::int64_t input_length;
  std::int64_t out_length;
  std::int64_t taps;
  const std::int64_t* sources;
  const T* weights;
  const T* input;
  T* out;
};

}  // namespace ember::detail
