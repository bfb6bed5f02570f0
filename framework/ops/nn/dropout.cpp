#include "framework/ops/dropout.hpp"

#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/random.hpp"

namespace ember {
namespace {

/// Draws once for each element of `units`, a shape that broadcasts to that of `x`.
Variable drop_units(const char* operation, const Variable& x, const Shape& units,
                    const DropoutOptions& options) {
  const ProfileOperation profiled(operation);
  if (!is_floating(x.dtype())) detail::refuse_non_floating(operation, x.dtype());
  const double p = options.p;
  if (!(p >= 0 && p <= 1)) fail("{}: p must be from 0 to 1, but is {}", operation, p);
  if (!options.training || p == 0) return x;
  const Variable kept = rand(units, {options.generator, DType::float32, x.device()}) >= p;
  const double scale = p == 1 ? 0 : 1 / (1 - p);
  // Few units get a factor each, which saves a pass. For many, the tape holds only their bools.
  if (units == x.shape()) return where(kept, x, 0) * scale;
  return (x * (kept.to(widened(x.dtype())) * scale)).to(x.dtype());
}

}  // namespace

Variable dropout(const Variable& x, const DropoutOptions& options) {
  return drop_units("dropout", x, detail::dense("dropout", x).shape(), options);
}

Variable dropout2d(const Variable& input, const DropoutOptions& options) {
  Shape channels = detail::dense("dropout2d", input).shape();
  if (input.dim() != 3 && input.dim() != 4) {
    fail(
        "dropout2d: expected an input [batch, channels, height, width] or [batch, channels, "
        "length], but got {}",
        channels);
  }
  for (int dim = 2; dim < input.dim(); ++dim) channels[dim] = 1;
  return drop_units("dropout2d", input, channels, options);
}

}  // namespace ember
