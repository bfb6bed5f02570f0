#include "framework/ops/sparse_arithmetic.hpp"

#include <array>

#include "framework/autograd/primitives.hpp"
#include "framework/backend/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/elementwise.hpp"
#include "framework/ops/result.hpp"
#include "framework/sparse/algebra.hpp"

namespace ember::detail {
namespace {

void refuse_out(const char* operation, const Variable& out) {
  if (out.defined())
    fail("{}: a sparse result cannot be written to out; call to_dense on the operands first",
         operation);
}

/// Costs only what `b` stores when `out` is `a`.
Variable add_to_out(const char* operation, const Variable& a, const Variable& b,
                    const Variable& out) {
  if (a.is_sparse()) return add_to_out(operation, b, a, out);
  Result result(operation, out, a.shape(), a.dtype(), a.device());
  result.reads(a, Result::InPlace::yes);
  result.reads(b);
  if (!result.tensor().is_same_view(value_of(a).tensor))
    copy_into(value_of(a).tensor, result.tensor());
  add_into(result.tensor(), value_of(b).sparse());
  return result.finish();
}

}  // namespace

Variable sparse_add(const char* operation, Operand& a, Operand& b, Scalar scale,
                    const Variable& out) {
  const ProfileOperation profiled(operation);
  if (a.is_number() || b.is_number()) {
    fail("{}: adding a number to a sparse Variable would fill it; call to_dense first", operation);
  }
  const DType dtype = common_dtype(operation, std::array{&a, &b});
  check_same_device(operation, value_of(a.variable()).tensor, value_of(b.variable()).tensor);
  if (a.variable().shape() != b.variable().shape()) {
    fail("{}: a sparse operand does not broadcast, but the shapes are {} and {}", operation,
         a.variable().shape(), b.variable().shape());
  }
  if (is_sparse(a) && is_sparse(b)) refuse_out(operation, out);
  const Variable first = a.variable().to(dtype);
  const Variable second =
      scale.to<double>() == 1 ? b.variable().to(dtype) : b.variable().to(dtype) * scale;
  return out.defined() ? add_to_out(operation, first, second, out) : plus(first, second);
}

Variable sparse_mul(Operand& a, Operand& b, const Variable& out) {
  const ProfileOperation profiled("mul");
  if (a.is_number()) return sparse_mul(b, a, out);
  if (!b.is_number()) refuse_as_dense("mul", (is_sparse(a) ? a : b).variable());
  refuse_out("mul", out);
  const Value& value = value_of(a.variable());
  const Tensor scaled = value.tensor.empty_like(value.tensor.dtype());
  map_into(scaled, Map::mul, {value.tensor, b.number()});
  return record("mul", Variable(value.with(scaled)),
                wrt(a, [factor = b.number()](const Variable& g) { return g * factor; }));
}

}  // namespace ember::detail
