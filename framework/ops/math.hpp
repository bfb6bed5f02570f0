#pragma once

// Elementwise transcendental functions and roots. Integers give float32, and special values are
// those of C.

#include "framework/autograd/operand.hpp"
#include "framework/ops/into.hpp"

namespace ember {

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
/// The sine, of radians.
Variable sin(VariableOperand x, const Into& into = {});
/// The cosine, of radians.
Variable cos(VariableOperand x, const Into& into = {});
/// The tangent, of radians.
Variable tan(VariableOperand x, const Into& into = {});
/// The error function.
Variable erf(VariableOperand x, const Into& into = {});
/// The angle of the point (x, y).
Variable atan2(Operand y, Operand x, const Into& into = {});
/// `log(exp(a) + exp(b))`, without overflow.
Variable logaddexp(Operand a, Operand b, const Into& into = {});

}  // namespace ember
