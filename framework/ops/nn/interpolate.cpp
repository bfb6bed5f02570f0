#include "framework/ops/interpolate.hpp"

#include <algorithm>
#include <cmath>

#include "framework/autograd/record.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/plans/sampling.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/gather.hpp"
#include "framework/ops/join.hpp"
#include "framework/ops/reduce.hpp"
#include "framework/ops/views.hpp"

namespace ember {

using namespace detail;

namespace {

constexpr const char* interpolate_name = "interpolate";

struct Resampling {
  std::int64_t from;
  std::int64_t to;
  double step;  ///< input elements per output element
};

Resampling resampling_of(const Shape& shape, int axis, const InterpolateOptions& options) {
  const int axes = shape.size() - 2;
  const std::int64_t from = shape[axis + 2];
  if (from == 0) fail("interpolate: shape {} has an empty spatial axis", shape);
  if (!options.size.empty()) {
    const std::int64_t to = per_axis(interpolate_name, "size", options.size, axes, 1)[axis];
    return {from, to, static_cast<double>(from) / static_cast<double>(to)};
  }
  const std::vector<double>& factors = options.scale_factor.values;
  if (factors.size() != 1 && std::ssize(factors) != axes) {
    fail("interpolate: expected 1 or {} scale factors for shape {}, but got {}", axes, shape,
         factors.size());
  }
  const double factor = factors[factors.size() == 1 ? 0 : axis];
  const double to = std::floor(static_cast<double>(from) * factor);
  if (!(to >= 1 && to < 0x1p62))
    fail("interpolate: a scale factor of {} takes an extent of {} to {}", factor, from, to);
  return {from, static_cast<std::int64_t>(to), 1 / factor};
}

/// PyTorch finds the nearest element in float32, which matters where a coordinate is almost an
/// integer.
Variable nearest(const Variable& x, int dim, const Resampling& axis) {
  const DType dtype = std::max(axis.from, axis.to) < (1 << 24) ? DType::float32 : DType::float64;
  const Variable places = arange(axis.to, {dtype, x.device()}) * axis.step;
  return index_select(x, dim, minimum(places.to(DType::int64), axis.from - 1));
}

/// Where each element of the result lies, in the input's positions.
Variable source_coordinates(const Resampling& axis, bool align_corners, Device device) {
  const Variable counted = arange(axis.to, {DType::float64, device});
  return align_corners ? counted * axis.step : (counted + 0.5) * axis.step - 0.5;
}

/// Gives `dim` the extent `length`. A blend and its transpose are each other's derivatives.
Variable blended(const Variable& x, int dim, std::int64_t length, const Blend& plan) {
  const Tensor input = contiguous(value_of(x).tensor, plan.weights.dtype());
  Shape shape = x.shape();
  shape[dim] = length;
  const Tensor out = Tensor::empty(shape, input.dtype(), input.device());
  const std::int64_t outer = shape.slice(0, dim).numel();
  const std::int64_t inner = shape.slice(dim + 1, x.dim()).numel();
  backend_for(out).blend(plan, reshaped(input, {outer, x.size(dim), inner}),
                         reshaped(out, {outer, length, inner}));
  return record(
      interpolate_name, Variable(out),
      wrt(x, blended, dim, x.size(dim), Blend{plan.sources, plan.weights, !plan.transposed}));
}

/// The sums of the elements at `sources` [taps, to] times their `weights`.
Variable weighted_sums(const Variable& x, int dim, const Variable& sources,
                       const Variable& weights) {
  return blended(x, dim, sources.size(1),
                 {contiguous(value_of(sources).tensor, DType::int64),
                  contiguous(value_of(weights).tensor, x.dtype())});
}

Variable linear(const Variable& x, int dim, const Resampling& axis, bool align_corners) {
  const Variable places =
      clamp(source_coordinates(axis, align_corners, x.device()), 0, axis.from - 1);
  const Variable below = floor(places);
  const Variable share = places - below;
  return weighted_sums(x, dim, stack({below, minimum(below + 1, axis.from - 1)}),
                       stack({1 - share, share}));
}

/// Keys' cubic, whose slope at a distance of 1 is `a`.
Variable cubic_filter(const Variable& distance, double a) {
  const Variable& d = distance;
  return where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1,
               where(d < 2, (((d - 5) * d + 8) * d - 4) * a, 0));
}

/// The outermost elements repeat beyond the edges.
Variable cubic(const Variable& x, int dim, const Resampling& axis, bool align_corners) {
  const Variable places = source_coordinates(axis, align_corners, x.device());
  const Variable sources = floor(places) + arange(-1, 3, 1, {.device = x.device()}).unsqueeze(1);
  return weighted_sums(x, dim, clamp(sources, 0, axis.from - 1),
                       cubic_filter(abs(sources - places), -0.75));
}

/// The filter is cut off at the edges, and what is left of it sums to 1.
Variable antialiased(const Variable& x, int dim, const Resampling& axis, bool is_cubic) {
  const double stretch = std::max(axis.step, 1.0);
  const double reach = (is_cubic ? 2 : 1) * stretch;
  const auto taps =
      static_cast<std::int64_t>(std::min(std::ceil(2 * reach), static_cast<double>(axis.from)));
  const Variable places = source_coordinates(axis, false, x.device());
  const Variable sources =
      maximum(floor(places - reach) + 1, 0) + arange(taps, {.device = x.device()}).unsqueeze(1);
  const Variable distance = abs(sources - places) / stretch;
  const Variable weights = where(
      sources < axis.from, is_cubic ? cubic_filter(distance, -0.5) : maximum(1 - distance, 0), 0);
  return weighted_sums(x, dim, minimum(sources, axis.from - 1),
                       weights / sum(weights, 0, {.keepdim = true}));
}

Variable resampled(const Variable& x, int dim, Resampling axis, const InterpolateOptions& options) {
  if (options.mode == Interpolation::nearest) return nearest(x, dim, axis);
  const bool is_cubic = options.mode == Interpolation::cubic;
  // Whatever the scale factor, as in PyTorch.
  if (axis.to == axis.from && (options.antialias || !is_cubic)) return x.clone();
  if (options.antialias) return antialiased(x, dim, axis, is_cubic);
  if (options.align_corners) {
    axis.step = static_cast<double>(axis.from - 1) /
                static_cast<double>(std::max<std::int64_t>(axis.to - 1, 1));
  }
  return (is_cubic ? cubic : linear)(x, dim, axis, options.align_corners);
}

}  // namespace

Variable interpolate(const Variable& x, const InterpolateOptions& options) {
  const ProfileOperation profiled(interpolate_name);
  const Shape& shape = dense(interpolate_name, x).shape();
  const bool blends = options.mode != Interpolation::nearest;
  if (shape.size() < 3)
    fail("interpolate: expected an input [batch, channels, extents...], but got {}", shape);
  if (options.size.empty() == options.scale_factor.values.empty())
    fail("interpolate: give either size or scale_factor");
  if (blends && !is_floating(x.dtype())) refuse_non_floating(interpolate_name, x.dtype());
  if (!blends && (options.align_corners || options.antialias))
    fail("interpolate: align_corners and antialias are not for Interpolation::nearest");
  if (options.align_corners && options.antialias)
    fail("interpolate: give align_corners or antialias, not both");

  // The innermost axis is the slowest to resample, so it goes while the data is small: last of the
  // axes that shrink, or first of those that grow.
  Variable result = blends ? x.to(widened(x.dtype())) : x;
  for (int dim = 2; dim < shape.size(); ++dim) {
    const Resampling axis = resampling_of(shape, dim - 2, options);
    if (axis.to < axis.from) result = resampled(result, dim, axis, options);
  }
  for (int dim = shape.size() - 1; dim >= 2; --dim) {
    const Resampling axis = resampling_of(shape, dim - 2, options);
    if (axis.to >= axis.from) result = resampled(result, dim, axis, options);
  }
  return result.to(x.dtype());
}

}  // namespace ember
