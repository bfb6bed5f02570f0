#include "framework/ops/matmul.hpp"

#include "framework/autograd/autocast/policy.hpp"
#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/record.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/detail/result.hpp"
#include "framework/ops/linalg/matrices.hpp"
#include "framework/ops/linalg/summed_product.hpp"
#include "framework/ops/reduce.hpp"
#include "framework/ops/sparse/sparse_forms.hpp"
#include "framework/ops/views.hpp"

namespace ember {

using namespace detail;

namespace {

using V = const Variable&;

void check_compatible(const char* operation, const Tensor& a, const Tensor& b) {
  check_same_device(operation, a, b);
  if (a.dtype() != b.dtype() || a.dtype() == DType::boolean) {
    fail("{}: expected numbers of one dtype, but got {} and {}; convert with to(dtype)", operation,
         a.dtype(), b.dtype());
  }
}

Shape batch_of(const Shape& shape) { return shape.slice(0, shape.size() - 2); }

/// [..., n] as [rows, n].
Shape stacked(const Shape& shape) { return {shape.slice(0, shape.size() - 1).numel(), shape[-1]}; }

Variable as_matrix(V x) { return x.dim() == 2 ? x : reshape(x, stacked(x.shape())); }

/// `a` [..., k] times one matrix `b` [k, n]: a single product, however many dimensions `a` has.
void multiply_rows(const Tensor& a, const Tensor& b, const Tensor& bias, const Tensor& out) {
  if (a.dim() == 2) return backend_for(out).matmul(a, b, bias, out);
  if (const auto rows = out.layout().reshape(stacked(out.shape()))) {
    return multiply_rows(reshaped(a, stacked(a.shape())), b, bias, out.view(*rows));
  }
  backend_for(out).matmul(a, b.expand(join(batch_of(a.shape()), b.shape())), bias, out);
}

void multiply(const Tensor& a, const Tensor& b, const Tensor& out) {
  if (b.dim() == 1) return multiply(a, b.unsqueeze(1), out.unsqueeze(out.dim()));
  if (b.dim() == 2) return multiply_rows(a, b, {}, out);
  if (a.dim() == 1) return multiply(a.unsqueeze(0), b, out.unsqueeze(out.dim() - 1));
  const auto batched = [&](const Tensor& x) {
    return x.expand(join(batch_of(out.shape()), {x.size(-2), x.size(-1)}));
  };
  backend_for(out).matmul(batched(a), batched(b), {}, out);
}

Shape product_shape(const Shape& a, const Shape& b) {
  if (a.empty() || b.empty())
    fail("matmul: shapes {} and {} must have at least one dimension each", a, b);
  if (const std::int64_t rows = b[b.size() == 1 ? 0 : -2]; a[-1] != rows) {
    fail("matmul: shapes {} and {} cannot be multiplied: {} columns meet {} rows", a, b, a[-1],
         rows);
  }
  Shape shape = broadcast_shapes("matmul, in its batch dimensions", batch_of(a), batch_of(b));
  if (a.size() > 1) shape.push_back(a[-2]);
  if (b.size() > 1) shape.push_back(b[-1]);
  return shape;
}

Variable gradient_of_left(V g, V b, const Shape& shape) {
  if (b.dim() == 1) return unsqueeze(g, -1) * b;
  return summed_product(shape.size() == 1 ? unsqueeze(g, -2) : g, transpose(b, -1, -2), shape);
}

Variable gradient_of_right(V g, V a, const Shape& shape) {
  if (shape.size() == 1) return a.dim() == 1 ? g * a : matmul(flatten(g), as_matrix(a));
  if (shape.size() == 2) return matmul(transpose(as_matrix(a), 0, 1), as_matrix(g));
  if (a.dim() == 1) return matmul(unsqueeze(a, 1), unsqueeze(g, -2));
  return summed_product(transpose(a, -1, -2), g, shape);
}

}  // namespace

Variable matmul(const Variable& a, const Variable& b, const Into& into) {
  if (is_autocast_enabled()) {
    const AutocastOperands cast(into.out);
    return matmul(cast(a), b.defined() && b.dim() == 2 ? cast.weight(b) : cast(b), into);
  }
  const ProfileOperation profiled("matmul");
  if (is_sparse(a) || is_sparse(b)) {
    check_compatible("matmul", value_of(a).tensor, value_of(b).tensor);
    (void)product_shape(a.shape(), b.shape());
    return sparse_matmul(a, b, into.out);
  }
  const Tensor& left = dense("matmul", a);
  const Tensor& right = dense("matmul", b);
  check_compatible("matmul", left, right);
  Result result("matmul", into.out, product_shape(left.shape(), right.shape()), left.dtype(),
                left.device());
  result.reads(a);
  result.reads(b);
  multiply(left, right, result.tensor());
  return record("matmul", result.finish(), wrt(a, gradient_of_left, b, a.shape()),
                wrt(b, gradient_of_right, a, b.shape()));
}

Variable bmm(const Variable& a, const Variable& b, const Into& into) {
  const ProfileOperation profiled("bmm");
  check_operands("bmm", a, b);
  if (a.dim() != 3 || b.dim() != 3 || a.size(0) != b.size(0) || a.size(2) != b.size(1)) {
    fail("bmm: expected shapes [batch, m, k] and [batch, k, n], but got {} and {}", a.shape(),
         b.shape());
  }
  return matmul(a, b, into);
}

Variable dot(const Variable& a, const Variable& b, const Into& into) {
  const ProfileOperation profiled("dot");
  check_operands("dot", a, b);
  if (a.dim() != 1 || a.shape() != b.shape())
    fail("dot: expected two vectors of one length, but got shapes {} and {}", a.shape(), b.shape());
  const NoAutocast in_the_wider_dtype;
  const DType dtype = promote_types(a.dtype(), b.dtype());
  return matmul(a.to(dtype), b.to(dtype), into);
}

Variable trace(const Variable& x) {
  const ProfileOperation profiled("trace");
  if (dense("trace", x).dim() != 2)
    fail("trace: expected a matrix, but the shape is {}", x.shape());
  return sum(diagonal(x));
}

Variable linear(const Variable& x, const Variable& weight, const Variable& bias, const Into& into) {
  if (is_autocast_enabled()) {
    const AutocastOperands cast(into.out);
    return linear(cast(x), cast.weight(weight), cast.weight(bias), into);
  }
  const ProfileOperation profiled("linear");
  if (is_sparse(x) || is_sparse(weight)) {
    const Variable product = matmul(x, transpose(weight, 0, -1));
    return deliver("linear", bias.defined() ? product + expand(bias, product.shape()) : product,
                   into.out);
  }
  const Tensor& input = dense("linear", x);
  const Tensor& matrix = dense("linear", weight);
  const Tensor offsets = bias.defined() ? dense("linear", bias) : Tensor();
  check_compatible("linear", input, matrix);
  if (matrix.dim() != 2 || input.dim() == 0 || input.size(-1) != matrix.size(1)) {
    fail("linear: expected an input [..., in] and a weight [out, in], but got {} and {}",
         input.shape(), matrix.shape());
  }
  const Shape features{matrix.size(0)};
  if (bias.defined()) {
    check_compatible("linear", input, offsets);
    if (!broadcasts_to(offsets.shape(), features)) {
      fail("linear: a weight of shape {} needs a bias of shape {}, but got {}", matrix.shape(),
           features, offsets.shape());
    }
  }
  Result result("linear", into.out, join(input.shape().slice(0, input.dim() - 1), features),
                input.dtype(), input.device());
  for (const Variable* argument : {&x, &weight, &bias}) result.reads(*argument);
  multiply_rows(input, matrix.transpose(0, 1), bias.defined() ? offsets.expand(features) : offsets,
                result.tensor());
  return record(
      "linear", result.finish(),
      wrt(
          x, [](V g, V w) { return matmul(g, w); }, weight),
      wrt(
          weight, [](V g, V v) { return matmul(transpose(as_matrix(g), 0, 1), as_matrix(v)); }, x),
      wrt(bias, identity_rule));
}

}  // namespace ember
