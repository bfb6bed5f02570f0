#include "framework/ops/creation.hpp"

#include <algorithm>
#include <cmath>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/error_context.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/sparse.hpp"

namespace ember {

using namespace detail;

namespace {

TensorOptions with_default(DType dtype, TensorOptions options) {
  options.dtype = options.dtype.value_or(dtype);
  return options;
}

std::int64_t steps_between(Scalar start, Scalar end, Scalar step) {
  const double steps = (end.to<double>() - start.to<double>()) / step.to<double>();
  if (!(steps >= 0 && steps < 0x1p62))
    fail("arange: steps of {} do not lead from {} to {}", step, start, end);
  if (is_floating(start.dtype()) || is_floating(end.dtype()) || is_floating(step.dtype()))
    return static_cast<std::int64_t>(std::ceil(steps));
  // Doubles cannot count exactly between large integers.
  __extension__ using Wide = __int128;
  const Wide gap = Wide{end.to<std::int64_t>()} - start.to<std::int64_t>();
  const Wide stride = step.to<std::int64_t>();
  return static_cast<std::int64_t>(
      std::max<Wide>((gap + stride + (stride > 0 ? -1 : 1)) / stride, 0));
}

void check_fits(const char* operation, Scalar value, DType dtype) {
  if (!value.fits(dtype)) fail("{}: {} is outside the range of {}", operation, value, dtype);
}

Variable filled_leaf(const char* operation, const Shape& shape, Scalar value,
                     const TensorOptions& options) {
  const ProfileOperation profiled("full");
  Variable result =
      new_leaf(operation, shape, with_default(std::min(value.dtype(), DType::float32), options));
  check_fits(operation, value, result.dtype());
  fill(value_of(result).tensor, value);
  return result;
}

Variable sharded_like(const Variable& x, Variable made) {
  value_of(made).tensor.shard_like(value_of(x).tensor);
  return made;
}

}  // namespace

TensorOptions detail::like(const Variable& x, TensorOptions options) {
  options.device = options.device.value_or(x.device());
  return with_default(x.dtype(), options);
}

Variable detail::new_leaf(const char* operation, const Shape& shape, const TensorOptions& options) {
  return with_error_context(operation, [&] {
    Variable result(Tensor::empty(shape, options.dtype.value_or(DType::float32),
                                  options.device.value_or(Device())));
    if (options.requires_grad) result.requires_grad_();
    return result;
  });
}

Variable empty(const Shape& shape, const TensorOptions& options) {
  const ProfileOperation profiled("empty");
  return new_leaf("empty", shape, options);
}

Variable zeros(const Shape& shape, const TensorOptions& options) {
  return filled_leaf("zeros", shape, 0.0, options);
}

Variable ones(const Shape& shape, const TensorOptions& options) {
  return filled_leaf("ones", shape, 1.0, options);
}

Variable full(const Shape& shape, Scalar value, const TensorOptions& options) {
  return filled_leaf("full", shape, value, options);
}

Variable eye(std::int64_t rows, const TensorOptions& options) { return eye(rows, rows, options); }

Variable eye(std::int64_t rows, std::int64_t columns, const TensorOptions& options) {
  const ProfileOperation profiled("eye");
  Variable result = filled_leaf("eye", {rows, columns}, 0.0, options);
  if (result.numel() > 0)
    fill(value_of(result).tensor.view({{std::min(rows, columns)}, {columns + 1}}), 1);
  return result;
}

Variable empty_like(const Variable& x, const TensorOptions& options) {
  return sharded_like(x, empty(x.shape(), like(x, options)));
}

Variable zeros_like(const Variable& x, const TensorOptions& options) {
  if (!x.is_sparse()) return full_like(x, 0, options);
  const TensorOptions chosen = like(x, options);
  return sparse_zeros(x.shape(), {.sparse_dim = x.sparse_dim(),
                                  .dtype = *chosen.dtype,
                                  .device = *chosen.device,
                                  .requires_grad = chosen.requires_grad});
}

Variable ones_like(const Variable& x, const TensorOptions& options) {
  return full_like(x, 1, options);
}

Variable full_like(const Variable& x, Scalar value, const TensorOptions& options) {
  return sharded_like(x, full(x.shape(), value, like(x, options)));
}

Variable arange(Scalar end, const TensorOptions& options) { return arange(0, end, 1, options); }

Variable arange(Scalar start, Scalar end, Scalar step, const TensorOptions& options) {
  const ProfileOperation profiled("arange");
  const bool whole =
      !is_floating(start.dtype()) && !is_floating(end.dtype()) && !is_floating(step.dtype());
  Variable result = new_leaf("arange", {steps_between(start, end, step)},
                             with_default(whole ? DType::int64 : DType::float32, options));
  if (result.numel() > 0 && result.dtype() != DType::int64) {
    const auto taken = static_cast<double>(result.numel() - 1);
    for (const double value : {start.to<double>(), start.to<double>() + taken * step.to<double>()})
      check_fits("arange", value, result.dtype());
  }
  backend_for(result.device()).arange(start, step, value_of(result).tensor);
  return result;
}

Variable linspace(double start, double end, std::int64_t steps, const TensorOptions& options) {
  const ProfileOperation profiled("linspace");
  if (steps < 0) fail("linspace: expected 0 steps or more, but got {}", steps);
  Variable result = new_leaf("linspace", {steps}, options);
  const Tensor& tensor = value_of(result).tensor;
  for (const double value : {start, end}) check_fits("linspace", value, result.dtype());
  const auto gaps = static_cast<double>(std::max<std::int64_t>(steps - 1, 1));
  if (is_floating(result.dtype())) {
    backend_for(tensor).arange(start, (end - start) / gaps, tensor);
  } else {
    // Dividing last keeps a whole value from falling just short and being truncated.
    const Variable counted = arange(steps, {DType::float64, result.device()});
    copy_into(value_of(counted * (end - start) / gaps + start).tensor, tensor);
  }
  if (steps > 1) fill(tensor.select(0, steps - 1), end);
  return result;
}

Variable detail::from_host(const void* values, std::size_t count, DType dtype, const Shape& shape,
                           const TensorOptions& options) {
  const ProfileOperation profiled("from_values");
  const std::int64_t numel = with_error_context("from_values", [&] { return shape.numel(); });
  if (static_cast<std::size_t>(numel) != count)
    fail("from_values: shape {} has {} elements, but {} values were given", shape, numel, count);
  Variable result = new_leaf("from_values", shape, with_default(dtype, options));
  const auto storage =
      Storage::borrow(const_cast<void*>(values), numel * size_of(dtype), Device::cpu(), {});
  copy_into(Tensor(storage, dtype, Layout::contiguous(shape)), value_of(result).tensor);
  return result;
}

}  // namespace ember
