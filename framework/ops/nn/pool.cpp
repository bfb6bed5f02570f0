#include "framework/ops/pool.hpp"

#include "framework/autograd/record.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/gather.hpp"
#include "framework/ops/nn/lookup.hpp"
#include "framework/ops/nn/pool_geometry.hpp"

namespace ember {
namespace {

using namespace detail;
using V = const Variable&;

Variable forward(const PoolGeometry& geometry, const Tensor& input, const Tensor& positions = {}) {
  const Tensor result = Tensor::empty(geometry.output, input.dtype(), input.device());
  backend_for(input).pool(geometry.plan, contiguous(input), result, positions);
  return Variable(result);
}

Variable backward(const PoolGeometry& geometry, const Tensor& g, const Tensor& positions = {}) {
  const Tensor result = Tensor::empty(geometry.input, g.dtype(), g.device());
  backend_for(g).pool_backward(geometry.plan, contiguous(g), positions, result);
  return Variable(result);
}

// Sums and means are linear, so `linear_pool` and `linear_pool_backward` are each other's
// derivatives.

Variable linear_pool_backward(V g, const char* name, const PoolGeometry& geometry);

Variable linear_pool(V input, const char* name, const PoolGeometry& geometry) {
  return record(name, forward(geometry, value_of(input).tensor),
                wrt(input, linear_pool_backward, name, geometry));
}

Variable linear_pool_backward(V g, const char* name, const PoolGeometry& geometry) {
  return record("pool_backward", backward(geometry, value_of(g).tensor),
                wrt(g, linear_pool, name, geometry));
}

/// The elements of `x` at the maxima's indices.
Variable gather_at_maxima(V x, V positions, int axes) {
  return gather(x.flatten(-axes), -1, positions.flatten(-axes)).reshape(positions.shape());
}

Variable max_pool_backward(V g, V positions, const PoolGeometry& geometry) {
  return record("max_pool_backward",
                backward(geometry, value_of(g).tensor, value_of(positions).tensor),
                wrt(g, gather_at_maxima, positions, geometry.axes));
}

ValuesAndIndices maxima(const char* name, V input, const PoolGeometry& geometry,
                        bool with_indices) {
  const Tensor& x = value_of(input).tensor;
  if (!with_indices && !(is_grad_enabled() && input.requires_grad())) {
    return {forward(geometry, x), {}};
  }
  const DType dtype = geometry.plan.position_dtype(x.dtype());
  const Variable positions(Tensor::empty(geometry.output, dtype, x.device()));
  return {record(name, forward(geometry, x, value_of(positions).tensor),
                 wrt(input, max_pool_backward, positions, geometry)),
          with_indices ? positions.to(DType::int64) : Variable()};
}

Shape checked_shape(const char* name, int axes, V input) {
  const Tensor& x = dense(name, input);
  if (!is_floating(x.dtype())) refuse_non_floating(name, x.dtype());
  check_spatial_rank(name, x.shape(), axes);
  return x.shape();
}

ValuesAndIndices max_pool(const char* name, int axes, V input, const Spatial& kernel,
                          const MaxPoolOptions& options, bool with_indices) {
  const ProfileOperation profiled(name);
  const Shape shape = checked_shape(name, axes, input);
  return maxima(name, input, sliding_windows(name, axes, shape, kernel, options), with_indices);
}

Variable avg_pool(const char* name, int axes, V input, const Spatial& kernel,
                  const AvgPoolOptions& options) {
  const ProfileOperation profiled(name);
  if (options.divisor_override == 0) fail("{}: divisor_override must not be 0", name);
  PoolGeometry geometry = sliding_windows(
      name, axes, checked_shape(name, axes, input), kernel,
      {.stride = options.stride, .padding = options.padding, .ceil_mode = options.ceil_mode});
  geometry.plan.kind = options.divisor_override ? Pooling::Kind::sum : Pooling::Kind::mean;
  geometry.plan.divisor = options.divisor_override.value_or(1);
  geometry.plan.count_padding = options.count_include_pad;
  return linear_pool(input, name, geometry);
}

Variable sum_pool(const char* name, int axes, V input, const Spatial& kernel,
                  const SumPoolOptions& options) {
  return avg_pool(name, axes, input, kernel,
                  {.stride = options.stride,
                   .padding = options.padding,
                   .ceil_mode = options.ceil_mode,
                   .divisor_override = 1});
}

ValuesAndIndices adaptive_max_pool(const char* name, int axes, V input, const Spatial& size,
                                   bool with_indices) {
  const ProfileOperation profiled(name);
  const Shape shape = checked_shape(name, axes, input);
  return maxima(name, input, adaptive_windows(name, axes, shape, size), with_indices);
}

Variable adaptive_avg_pool(const char* name, int axes, V input, const Spatial& size) {
  const ProfileOperation profiled(name);
  PoolGeometry geometry = adaptive_windows(name, axes, checked_shape(name, axes, input), size);
  geometry.plan.kind = Pooling::Kind::mean;
  return linear_pool(input, name, geometry);
}

Variable max_unpool(const char* name, int axes, V input, V indices, const Spatial& kernel,
                    const MaxUnpoolOptions& options) {
  const ProfileOperation profiled(name);
  const Shape shape = unpooled_shape(name, axes, checked_shape(name, axes, input), kernel, options);
  const Variable flat = flat_indices(name, "indices", indices);
  if (indices.shape() != input.shape() || indices.device() != input.device()) {
    fail("{}: the indices have shape {} on {}; expected the input's, {} on {}", name,
         indices.shape(), indices.device(), input.shape(), input.device());
  }
  const Shape plane = shape.slice(shape.size() - axes, shape.size());
  Backend& backend = backend_for(input.device());
  if (const auto bad = backend.find_bad_index(value_of(flat).tensor, {.high = plane.numel()})) {
    fail("{}: index {} at position {} is outside a result of extents {}", name, bad->value,
         bad->position, plane);
  }
  const Variable blank = zeros(shape, {.dtype = input.dtype(), .device = input.device()});
  return scatter(blank.flatten(-axes), -1, indices.flatten(-axes), input.flatten(-axes))
      .reshape(shape);
}

}  // namespace

Variable max_pool1d(V input, const Spatial& kernel_size, const MaxPoolOptions& options) {
  return max_pool("max_pool1d", 1, input, kernel_size, options, false).values;
}
Variable max_pool2d(V input, const Spatial& kernel_size, const MaxPoolOptions& options) {
  return max_pool("max_pool2d", 2, input, kernel_size, options, false).values;
}
Variable max_pool3d(V input, const Spatial& kernel_size, const MaxPoolOptions& options) {
  return max_pool("max_pool3d", 3, input, kernel_size, options, false).values;
}

ValuesAndIndices max_pool1d_with_indices(V input, const Spatial& kernel_size,
                                         const MaxPoolOptions& options) {
  return max_pool("max_pool1d", 1, input, kernel_size, options, true);
}
ValuesAndIndices max_pool2d_with_indices(V input, const Spatial& kernel_size,
                                         const MaxPoolOptions& options) {
  return max_pool("max_pool2d", 2, input, kernel_size, options, true);
}
ValuesAndIndices max_pool3d_with_indices(V input, const Spatial& kernel_size,
                                         const MaxPoolOptions& options) {
  return max_pool("max_pool3d", 3, input, kernel_size, options, true);
}

Variable avg_pool1d(V input, const Spatial& kernel_size, const AvgPoolOptions& options) {
  return avg_pool("avg_pool1d", 1, input, kernel_size, options);
}
Variable avg_pool2d(V input, const Spatial& kernel_size, const AvgPoolOptions& options) {
  return avg_pool("avg_pool2d", 2, input, kernel_size, options);
}
Variable avg_pool3d(V input, const Spatial& kernel_size, const AvgPoolOptions& options) {
  return avg_pool("avg_pool3d", 3, input, kernel_size, options);
}

Variable sum_pool1d(V input, const Spatial& kernel_size, const SumPoolOptions& options) {
  return sum_pool("sum_pool1d", 1, input, kernel_size, options);
}
Variable sum_pool2d(V input, const Spatial& kernel_size, const SumPoolOptions& options) {
  return sum_pool("sum_pool2d", 2, input, kernel_size, options);
}
Variable sum_pool3d(V input, const Spatial& kernel_size, const SumPoolOptions& options) {
  return sum_pool("sum_pool3d", 3, input, kernel_size, options);
}

Variable adaptive_max_pool1d(V input, const Spatial& output_size) {
  return adaptive_max_pool("adaptive_max_pool1d", 1, input, output_size, false).values;
}
Variable adaptive_max_pool2d(V input, const Spatial& output_size) {
  return adaptive_max_pool("adaptive_max_pool2d", 2, input, output_size, false).values;
}
Variable adaptive_max_pool3d(V input, const Spatial& output_size) {
  return adaptive_max_pool("adaptive_max_pool3d", 3, input, output_size, false).values;
}

ValuesAndIndices adaptive_max_pool1d_with_indices(V input, const Spatial& output_size) {
  return adaptive_max_pool("adaptive_max_pool1d", 1, input, output_size, true);
}
ValuesAndIndices adaptive_max_pool2d_with_indices(V input, const Spatial& output_size) {
  return adaptive_max_pool("adaptive_max_pool2d", 2, input, output_size, true);
}
ValuesAndIndices adaptive_max_pool3d_with_indices(V input, const Spatial& output_size) {
  return adaptive_max_pool("adaptive_max_pool3d", 3, input, output_size, true);
}

Variable adaptive_avg_pool1d(V input, const Spatial& output_size) {
  return adaptive_avg_pool("adaptive_avg_pool1d", 1, input, output_size);
}
Variable adaptive_avg_pool2d(V input, const Spatial& output_size) {
  return adaptive_avg_pool("adaptive_avg_pool2d", 2, input, output_size);
}
Variable adaptive_avg_pool3d(V input, const Spatial& output_size) {
  return adaptive_avg_pool("adaptive_avg_pool3d", 3, input, output_size);
}

Variable max_unpool1d(V input, V indices, const Spatial& kernel_size,
                      const MaxUnpoolOptions& options) {
  return max_unpool("max_unpool1d", 1, input, indices, kernel_size, options);
}
Variable max_unpool2d(V input, V indices, const Spatial& kernel_size,
                      const MaxUnpoolOptions& options) {
  return max_unpool("max_unpool2d", 2, input, indices, kernel_size, options);
}
Variable max_unpool3d(V input, V indices, const Spatial& kernel_size,
                      const MaxUnpoolOptions& options) {
  return max_unpool("max_unpool3d", 3, input, indices, kernel_size, options);
}

}  // namespace ember
