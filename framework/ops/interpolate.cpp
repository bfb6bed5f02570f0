#include "framework/ops/interpolate.hpp"

#include <algorithm>
#include <cmath>

#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/gather.hpp"
#include "framework/ops/views.hpp"

namespace ember {

using namespace detail;

namespace {

constexpr const char* name = "interpolate";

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
    const std::int64_t to = per_axis(name, "size", options.size, axes, 1)[axis];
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

/// PyTorch finds the nearest element in float32, which decides where a place is all but whole.
Variable nearest(const Variable& x, int dim, const Resampling& axis) {
  const DType dtype = std::max(axis.from, axis.to) < (1 << 24) ? DType::float32 : DType::float64;
  const Variable places = arange(axis.to, {dtype, x.device()}) * axis.step;
  return index_select(x, dim, minimum(places.to(DType::int64), axis.from - 1));
}

Variable linear(const Variable& x, int dim, const Resampling& axis, bool align_corners) {
  if (axis.to == axis.from) return x.clone();  // whatever the scale factor, as in PyTorch
  const Variable counted = arange(axis.to, {DType::float64, x.device()});
  const double corner_step = static_cast<double>(axis.from - 1) /
                             static_cast<double>(std::max<std::int64_t>(axis.to - 1, 1));
  const Variable places = clamp(
      align_corners ? counted * corner_step : (counted + 0.5) * axis.step - 0.5, 0, axis.from - 1);
  const Variable below = places.to(DType::int64);
  Shape along = DimSet::all(x.dim()).reduce(x.shape(), true);
  along[dim] = axis.to;
  const Variable share = reshape(places - below, along).to(x.dtype());
  return index_select(x, dim, below) * (1 - share) +
         index_select(x, dim, minimum(below + 1, axis.from - 1)) * share;
}

}  // namespace

Variable interpolate(const Variable& x, const InterpolateOptions& options) {
  const ProfileOperation profiled(name);
  const Shape& shape = dense(name, x).shape();
  const bool is_linear = options.mode == Interpolation::linear;
  if (shape.size() < 3)
    fail("interpolate: expected an input [batch, channels, extents...], but got {}", shape);
  if (options.size.empty() == options.scale_factor.values.empty())
    fail("interpolate: give either size or scale_factor");
  if (is_linear && !is_floating(x.dtype())) refuse_non_floating(name, x.dtype());
  if (!is_linear && options.align_corners)
    fail("interpolate: align_corners is only for Interpolation::linear");

  // The innermost axis is the slowest to resample, so it goes first, while an upsampling is small.
  Variable result = is_linear ? x.to(widened(x.dtype())) : x;
  for (int dim = shape.size() - 1; dim >= 2; --dim) {
    const Resampling axis = resampling_of(shape, dim - 2, options);
    result =
        is_linear ? linear(result, dim, axis, options.align_corners) : nearest(result, dim, axis);
  }
  return result.to(x.dtype());
}

}  // namespace ember
