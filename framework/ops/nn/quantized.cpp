#include "framework/ops/nn/quantized.hpp"

#include <algorithm>
#include <bit>

#include "framework/autograd/autocast/policy.hpp"
#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/grad_mode.hpp"
#include "framework/autograd/record.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/join.hpp"
#include "framework/ops/matmul.hpp"
#include "framework/ops/reduce.hpp"

namespace ember::detail {
namespace {

constexpr int largest_code = 255;

Shape scale_offset_shape(const Shape& matrix, std::int64_t group_size) {
  return {matrix[0], ceil_div(matrix[1], group_size), 2};
}

/// Fills `codes` [rows, groups * length] and `scale_offset` from `values` [rows, groups, length].
void quantize_groups(const char* operation, const Variable& values, const Variable& codes,
                     const Variable& scale_offset) {
  const Variable offset = amin(values, 2, {.keepdim = true});
  const Variable scale = (amax(values, 2, {.keepdim = true}) - offset) / largest_code;
  // A NaN or an infinity anywhere in a group shows in its greatest weight.
  if (!holds(all(isfinite(scale * largest_code + offset)))) {
    fail("{}: the weights, and the differences between them, must be finite in float32", operation);
  }
  Variable steps = (values - offset) / where(scale > 0, scale, 1);
  codes.copy_(clamp(round(std::move(steps)), 0, largest_code).flatten(1).to(DType::uint8));
  scale_offset.copy_(cat({scale, offset}, 2));
}

}  // namespace

QuantizedMatrix QuantizedWeight::checked(const char* operation) const {
  const Tensor& bytes = dense(operation, codes);
  const Tensor& pairs = dense(operation, scale_offset);
  check_same_device(operation, bytes, pairs);
  if (bytes.dtype() != DType::uint8 || bytes.dim() != 2) {
    fail("{}: codes must be a uint8 matrix, but are {} {}", operation, bytes.dtype(),
         bytes.shape());
  }
  const Shape expected = scale_offset_shape(bytes.shape(), group_size);
  if (pairs.dtype() != DType::float32 || pairs.shape() != expected) {
    fail("{}: scale_offset must be float32 {}, but is {} {}", operation, expected, pairs.dtype(),
         pairs.shape());
  }
  if (is_grad_enabled() && scale_offset.requires_grad())
    fail("{}: scale_offset cannot have a gradient; detach it", operation);
  return {contiguous(bytes), contiguous(pairs), group_size};
}

QuantizedWeight quantized_zeros(const char* operation, std::int64_t rows, std::int64_t columns,
                                std::int64_t group_size, Device device) {
  // No two powers of two cut a row into as many groups, so a state that fits has the right size.
  if (group_size < least_group_size ||
      !std::has_single_bit(static_cast<std::uint64_t>(group_size))) {
    fail("{}: group_size must be a power of two from {} on, but is {}", operation, least_group_size,
         group_size);
  }
  const Variable codes = new_leaf(operation, {rows, columns}, {DType::uint8, device});
  fill(value_of(codes).tensor, 0);
  return {codes, zeros(scale_offset_shape(codes.shape(), group_size), {DType::float32, device}),
          group_size};
}

void quantize_into(const char* operation, const Variable& values, const QuantizedWeight& out) {
  constexpr std::int64_t block_elements = 1 << 22;  // a huge table needs no temporary of its size
  const NoGrad no_grad;
  if (values.numel() == 0) return;
  const std::int64_t columns = values.size(1);
  const std::int64_t step = ceil_div(block_elements, columns);
  const std::int64_t whole_groups = columns / out.group_size;
  for (std::int64_t row = 0; row < values.size(0); row += step) {
    const std::int64_t rows = std::min(step, values.size(0) - row);
    const auto quantize = [&](std::int64_t first, std::int64_t groups, std::int64_t length) {
      if (groups == 0 || length == 0) return;
      const auto part = [&](const Variable& matrix) {
        return matrix.narrow(0, row, rows).narrow(1, first * out.group_size, groups * length);
      };
      quantize_groups(operation, part(values).to(DType::float32).reshape({rows, groups, length}),
                      part(out.codes),
                      out.scale_offset.narrow(0, row, rows).narrow(1, first, groups));
    };
    quantize(0, whole_groups, out.group_size);
    quantize(whole_groups, 1, columns % out.group_size);
  }
}

Variable dequantize(const char* operation, const QuantizedWeight& weight, DType dtype) {
  if (!is_floating(dtype)) refuse_non_floating(operation, dtype);
  const QuantizedMatrix matrix = weight.checked(operation);
  Variable result = new_leaf(operation, matrix.codes.shape(), {dtype, matrix.codes.device()});
  backend_for(matrix.codes).dequantize(matrix, value_of(result).tensor);
  return result;
}

Variable quantized_linear(const Variable& x, const QuantizedWeight& weight, const Variable& bias) {
  if (is_autocast_enabled()) {
    const AutocastOperands cast;
    return quantized_linear(cast(x), weight, bias);
  }
  static constexpr const char* operation = "quantized_linear";
  const ProfileOperation profiled(operation);
  const QuantizedMatrix matrix = weight.checked(operation);
  const Tensor& input = dense(operation, x);
  const std::int64_t features = matrix.codes.size(0);
  const std::int64_t columns = matrix.codes.size(1);
  check_same_device(operation, input, matrix.codes);
  if (!is_floating(input.dtype()) || input.dim() == 0 || input.size(-1) != columns) {
    fail("{}: expected a float input [..., {}], but got {} {}", operation, columns, input.dtype(),
         input.shape());
  }
  if (bias.defined()) {
    check_same_device(operation, input, dense(operation, bias));
    if (bias.shape() != Shape{features} || !is_floating(bias.dtype()))
      fail("{}: bias must be {} floats, but is {} {}", operation, features, bias.dtype(),
           bias.shape());
  }

  const Shape batch = input.shape().slice(0, input.dim() - 1);
  Variable result = new_leaf(operation, join(batch, {features}), {input.dtype(), input.device()});
  backend_for(input).quantized_linear(
      reshaped(contiguous(input), {batch.numel(), columns}), matrix,
      bias.defined() ? contiguous(value_of(bias).tensor, input.dtype()) : Tensor(),
      reshaped(value_of(result).tensor, {batch.numel(), features}));

  // The tape keeps only the codes. One layer's floats exist at a time, while its rule runs.
  const auto rule = [](const Variable& g, const Variable& codes, const Variable& scale_offset,
                       std::int64_t group_size) {
    return matmul(g, dequantize(operation, {codes, scale_offset, group_size}, g.dtype()));
  };
  return record(operation, std::move(result),
                wrt(x, rule, weight.codes, weight.scale_offset, weight.group_size),
                wrt(bias, identity_rule));
}

}  // namespace ember::detail
