#pragma once

// Elementwise transcendental functions and roots. Integers give float32, and special values are
// those of C.

#include <cstdint>
#include <optional>

#include "framework/autograd/operand.hpp"
#include "framework/ops/into.hpp"

namespace ember {

/// The options of `nan_to_num`: what takes the place of each value that is not finite.
struct NanToNumOptions {
  double nan = 0;
  std::optional<double> posinf = {};  ///< by default the dtype's greatest finite value
  std::optional<double> neginf = {};  ///< by default its least
  Variable out = {};
};

/// The square root.
Variable sqrt(VariableOperand x, const Into& into = {});
/// `1 / sqrt(x)`.
Variable rsqrt(VariableOperand x, const Into& into = {});
/// e to the power of `x`.
Variable exp(VariableOperand x, const Into& into = {});
/// `exp(x) - 1`, accurate near 0.
Variable expm1(VariableOperand x, const Into& into = {});
/// The natural logarithm.
Variable log(VariableOperand x, const Into& into = {});
/// `log(1 + x)`, accurate near 0.
Variable log1p(VariableOperand x, const Into& into = {});
/// The logarithm to base 2.
Variable log2(VariableOperand x, const Into& into = {});
/// The logarithm to base 10.
Variable log10(VariableOperand x, const Into& into = {});
/// The sine, of radians.
Variable sin(VariableOperand x, const Into& into = {});
/// The cosine, of radians.
Variable cos(VariableOperand x, const Into& into = {});
/// The tangent, of radians.
Variable tan(VariableOperand x, const Into& into = {});
/// The inverse of `sin`, in [-pi / 2, pi / 2].
Variable asin(VariableOperand x, const Into& into = {});
/// The inverse of `cos`, in [0, pi].
Variable acos(VariableOperand x, const Into& into = {});
/// The inverse of `tan`, in [-pi / 2, pi / 2].
Variable atan(VariableOperand x, const Into& into = {});
/// The hyperbolic sine.
Variable sinh(VariableOperand x, const Into& into = {});
/// The hyperbolic cosine.
Variable cosh(VariableOperand x, const Into& into = {});
/// The error function.
Variable erf(VariableOperand x, const Into& into = {});
/// `1 - erf(x)`, accurate for large `x`.
Variable erfc(VariableOperand x, const Into& into = {});
/// The inverse of `erf`.
Variable erfinv(VariableOperand x, const Into& into = {});
/// The logarithm of the gamma function's magnitude.
Variable lgamma(VariableOperand x, const Into& into = {});
/// The derivative of `lgamma`.
Variable digamma(VariableOperand x, const Into& into = {});
/// The `n`th derivative of `digamma`, for `n` up to 170.
Variable polygamma(std::int64_t n, VariableOperand x, const Into& into = {});
/// The angle of the point (x, y).
Variable atan2(Operand y, Operand x, const Into& into = {});
/// `log(exp(a) + exp(b))`, without overflow.
Variable logaddexp(Operand a, Operand b, const Into& into = {});
/// `x * log(y)`, but 0 where `x` is 0 and `y` is not NaN.
Variable xlogy(Operand x, Operand y, const Into& into = {});
/// `x` with numbers in place of NaN and the infinities, which get no gradient. Integers stay so.
Variable nan_to_num(VariableOperand x, const NanToNumOptions& options = {});

}  // namespace ember
