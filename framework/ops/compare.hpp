#pragma once

// Elementwise comparisons, which give bool, and the operations that choose by them.

#include <concepts>
#include <optional>

#include "framework/autograd/operand.hpp"
#include "framework/ops/into.hpp"

namespace ember {

/// `a == b`.
Variable eq(Operand a, Operand b, const Into& into = {});
/// `a != b`.
Variable ne(Operand a, Operand b, const Into& into = {});
/// `a < b`.
Variable lt(Operand a, Operand b, const Into& into = {});
/// `a <= b`.
Variable le(Operand a, Operand b, const Into& into = {});
/// `a > b`.
Variable gt(Operand a, Operand b, const Into& into = {});
/// `a >= b`.
Variable ge(Operand a, Operand b, const Into& into = {});

/// The same six as operators.
[[nodiscard]] Variable operator==(Operand a, Operand b);
[[nodiscard]] Variable operator!=(Operand a, Operand b);
[[nodiscard]] Variable operator<(Operand a, Operand b);
[[nodiscard]] Variable operator<=(Operand a, Operand b);
[[nodiscard]] Variable operator>(Operand a, Operand b);
[[nodiscard]] Variable operator>=(Operand a, Operand b);

/// Whether `x` is zero.
Variable logical_not(VariableOperand x, const Into& into = {});
/// `logical_not`.
[[nodiscard]] Variable operator!(VariableOperand x);
/// Whether both are nonzero.
Variable logical_and(Operand a, Operand b, const Into& into = {});
/// Whether either is nonzero.
Variable logical_or(Operand a, Operand b, const Into& into = {});

/// Whether `x` is NaN.
Variable isnan(VariableOperand x, const Into& into = {});
/// Whether `x` is either infinity.
Variable isinf(VariableOperand x, const Into& into = {});
/// Whether `x` is neither NaN nor infinite.
Variable isfinite(VariableOperand x, const Into& into = {});

/// The larger of each pair. NaN wins, and equal values share the gradient.
Variable maximum(Operand a, Operand b, const Into& into = {});
/// The smaller of each pair, as for `maximum`.
Variable minimum(Operand a, Operand b, const Into& into = {});
/// `maximum` and `minimum`. They take exactly two Variables, and so win over `std::max`.
[[nodiscard]] Variable max(const Variable& a, const Variable& b);
[[nodiscard]] Variable min(const Variable& a, const Variable& b);
/// A number here would be taken for a dimension: write `maximum(x, 0.5)`.
void max(const Variable& x, std::floating_point auto number) = delete;
void min(const Variable& x, std::floating_point auto number) = delete;
/// Limits `x` to the bounds that are given: `clamp(x, {}, 1)`. At a bound the gradient is 0.
Variable clamp(VariableOperand x, std::optional<Scalar> min, std::optional<Scalar> max = {},
               const Into& into = {});
/// The same with tensors as bounds, of which an undefined one is left out. At a bound, the two
/// share the gradient. It takes exactly Variables, and so wins over `std::clamp`.
Variable clamp(const Variable& x, const Variable& min, const Variable& max = {},
               const Into& into = {});

/// `a` where the bool `condition` holds, else `b`.
Variable where(const Variable& condition, Operand a, Operand b, const Into& into = {});
/// `x`, with `value` where the bool `mask` holds.
Variable masked_fill(VariableOperand x, const Variable& mask, Scalar value, const Into& into = {});

}  // namespace ember
