#include "framework/ops/dropout.hpp"

#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/random.hpp"

namespace ember {

Variable dropout(const Variable& x, const DropoutOptions& options) {
  const ProfileOperation profiled("dropout");
  if (!is_floating(detail::dense("dropout", x).dtype()))
    detail::refuse_non_floating("dropout", x.dtype());
  const double p = options.p;
  if (!(p >= 0 && p <= 1)) fail("dropout: p must be from 0 to 1, but is {}", p);
  if (!options.training || p == 0) return x;
  const Variable kept =
      rand_like(x, {.generator = options.generator, .dtype = DType::float32}) >= p;
  return where(kept, x, 0) * (p == 1 ? 0 : 1 / (1 - p));
}

}  // namespace ember
