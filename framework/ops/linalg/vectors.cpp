#include "framework/ops/vectors.hpp"

#include "framework/autograd/autocast/policy.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/detail/result.hpp"
#include "framework/ops/join.hpp"
#include "framework/ops/linalg.hpp"
#include "framework/ops/linalg/matrices.hpp"
#include "framework/ops/reduce.hpp"

namespace ember {

using namespace detail;

namespace {

/// `x` over its norms. It is at least float32, since `eps` would vanish in 16 bits.
Variable unit_vectors(const Variable& x, double order, int axis, double eps) {
  const Variable wide = x.to(widened(x.dtype()));
  return wide / clamp(vector_norm(wide, axis, {.ord = order, .keepdim = true}), eps);
}

void check_eps(const char* operation, double eps) {
  if (!(eps >= 0)) fail("{}: expected an eps of 0 or more, but got {}", operation, eps);
}

}  // namespace

Variable outer(const Variable& a, const Variable& b, const Into& into) {
  const ProfileOperation profiled("outer");
  if (dense("outer", a).dim() != 1 || dense("outer", b).dim() != 1)
    fail("outer: expected two 1-D Variables, but the shapes are {} and {}", a.shape(), b.shape());
  return mul(a.unsqueeze(1), b, into);
}

Variable linalg::cross(const Variable& a, const Variable& b, std::int64_t dim, const Into& into) {
  const char* const name = "cross";
  const ProfileOperation profiled(name);
  check_operands(name, a, b);
  const int axis = wrap_dim(name, dim, a.shape());
  if (a.dim() == 0 || a.dim() != b.dim() || a.size(axis) != 3 || b.size(axis) != 3) {
    fail("cross: expected one rank and an extent of 3 in dimension {}, but got shapes {} and {}",
         dim, a.shape(), b.shape());
  }
  (void)broadcast_shapes(name, a.shape(), b.shape());
  const DType dtype = promote_types(a.dtype(), b.dtype());
  const DType wide = is_floating(dtype) ? widened(dtype) : dtype;
  const Variables u = unbind(a.to(wide), axis);
  const Variables v = unbind(b.to(wide), axis);
  const auto area = [&](int i, int j) { return u[i] * v[j] - u[j] * v[i]; };
  return deliver(name, stack({area(1, 2), area(2, 0), area(0, 1)}, axis).to(dtype), into.out);
}

Variable normalize(const Variable& input, const NormalizeOptions& options) {
  const ProfileOperation profiled("normalize");
  const Tensor& x = dense("normalize", input);
  if (!is_floating(x.dtype())) refuse_non_floating("normalize", x.dtype());
  check_eps("normalize", options.eps);
  Result result("normalize", options.out, x.shape(), x.dtype(), x.device());
  result.reads(input, Result::InPlace::yes);
  const int axis = wrap_dim("normalize", options.dim, x.shape());
  Variable units = unit_vectors(input, options.p, axis, options.eps).to(x.dtype());
  if (!options.out.defined()) return units;
  copy_into(value_of(units).tensor, result.tensor());
  return result.finish();
}

Variable cosine_similarity(const Variable& a, const Variable& b,
                           const CosineSimilarityOptions& options) {
  const char* const name = "cosine_similarity";
  const ProfileOperation profiled(name);
  check_same_device(name, dense(name, a), dense(name, b));
  const DType dtype = promote_types(a.dtype(), b.dtype());
  if (!is_floating(dtype)) refuse_non_floating(name, dtype);
  check_eps(name, options.eps);
  const Shape shape = broadcast_shapes(name, a.shape(), b.shape());
  const int axis = wrap_dim(name, options.dim, shape);
  // Each is broadcast only along `dim`, so no vector is normalised twice.
  const auto directions = [&](const Variable& x) {
    Shape own = x.shape();
    while (own.size() < shape.size()) own.insert(0, 1);
    if (!own.empty()) own[axis] = shape[axis];
    return unit_vectors(x.to(widened(dtype)).expand(own), 2, axis, options.eps);
  };
  return sum(directions(a) * directions(b), axis).to(autocast_wide(dtype));
}

}  // namespace ember
