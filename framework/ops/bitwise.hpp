#pragma once

// Elementwise operations on the bits of integers and bools. Floats are refused. Masks combine as
// in `(x > 0) & (x < 1)`.

#include "framework/autograd/operand.hpp"
#include "framework/ops/into.hpp"

namespace ember {

/// Every bit flipped. For bools that is `logical_not`.
Variable bitwise_not(VariableOperand x, const Into& into = {});
/// The bits that both have.
Variable bitwise_and(Operand a, Operand b, const Into& into = {});
/// The bits that either has.
Variable bitwise_or(Operand a, Operand b, const Into& into = {});
/// The bits that only one has.
Variable bitwise_xor(Operand a, Operand b, const Into& into = {});
/// Integers times 2 to the `count`, wrapped. A count that is negative or too large gives 0.
Variable bitwise_left_shift(Operand x, Operand count, const Into& into = {});
/// Integers over 2 to the `count`, rounded down. A count that is negative or too large gives 0, or
/// -1 for a negative `x`.
Variable bitwise_right_shift(Operand x, Operand count, const Into& into = {});

/// The same six as operators. A shift needs a Variable on one side.
[[nodiscard]] Variable operator~(VariableOperand x);
[[nodiscard]] Variable operator&(Operand a, Operand b);
[[nodiscard]] Variable operator|(Operand a, Operand b);
[[nodiscard]] Variable operator^(Operand a, Operand b);
[[nodiscard]] Variable operator<<(VariableOperand x, Operand count);
[[nodiscard]] Variable operator<<(Scalar x, VariableOperand count);
[[nodiscard]] Variable operator>>(VariableOperand x, Operand count);
[[nodiscard]] Variable operator>>(Scalar x, VariableOperand count);

}  // namespace ember
