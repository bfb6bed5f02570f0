#pragma once

#include <cstdint>

#include "framework/core/scalar.hpp"
#include "framework/core/tensor/tensor.hpp"

namespace ember::detail {

/// The elementwise functions; formulas/float-inl.hpp and integer.hpp define them. Options such
/// as a slope are operands like any other. A predicate gives 0 or 1. `x_backward` takes the
/// gradient first.
// clang-format off
enum class Map : std::uint8_t {
  identity,
  // arithmetic
  neg, abs, sign, square, cube, reciprocal, sqrt, rsqrt, floor, ceil, round, trunc,
  add, add_four, add_scaled, sub, mul, weighted, div, div_trunc, floor_divide, remainder, fmod, pow,
  maximum, minimum, clamp, where, lerp, nan_to_num,
  // transcendental
  exp, expm1, log, log1p, log2, log10, sin, cos, tan, asin, acos, atan, sinh, cosh,
  erf, erfc, erfinv, lgamma, digamma, polygamma, atan2, logaddexp, xlogy,
  // on integers only
  bitwise_not, bitwise_and, bitwise_or, bitwise_xor, left_shift, right_shift,
  // predicates
  eq, ne, lt, le, gt, ge, logical_not, logical_and, logical_or, isnan, isinf, isfinite,
  // activations
  relu, tanh, sigmoid, logsigmoid, silu, gelu, gelu_tanh, leaky_relu, elu, softplus,
  hardsigmoid, hardswish,
  relu_backward, tanh_backward, sigmoid_backward, silu_backward, gelu_backward, gelu_tanh_backward,
  leaky_relu_backward, elu_backward, softplus_backward, hardswish_backward, clamp_backward,
  // losses
  huber, logistic_loss,
  count
};
// clang-format on

/// Selects a formula by overloading.
template <Map map>
struct Of {};

/// An operand of a map: a tensor that broadcasts to the result, or a number.
struct MapInput {
  MapInput() = default;
  MapInput(const Tensor& value) : tensor(&value) {}
  MapInput(Scalar value) : number(value) {}
  template <Number T>
  MapInput(T value) : number(value) {}

  const Tensor* tensor = nullptr;
  Scalar number;
};

inline constexpr int max_map_inputs = 4;

}  // namespace ember::detail
