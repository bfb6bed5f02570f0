#pragma once

// Elementwise arithmetic, with PyTorch's broadcasting and type promotion. Integers wrap around, and
// an integer zero divisor is an error.

#include <cstdint>

#include "framework/autograd/operand.hpp"
#include "framework/ops/into.hpp"

namespace ember {

/// The options of `add` and `sub`.
struct AddOptions {
  Scalar alpha = 1;  ///< multiplies the second operand
  Variable out = {};
};

/// What becomes of a quotient: nothing, or it is rounded towards zero or down.
enum class Rounding : std::uint8_t { none, trunc, floor };

/// The options of `div`.
struct DivOptions {
  Rounding rounding_mode = Rounding::none;
  Variable out = {};
};

/// `a + alpha * b`. Either may be sparse; the sum of two sparse Variables is sparse.
Variable add(Operand a, Operand b, const AddOptions& options = {});
/// The sum of one or more Variables, from left to right, in one pass and without temporaries.
/// 16-bit floats are rounded once, at the end. Sparse terms are added as by `add`.
Variable add_n(const Variables& tensors, const Into& into = {});
/// `a - alpha * b`, sparse as for `add`.
Variable sub(Operand a, Operand b, const AddOptions& options = {});
/// `a * b`. It is sparse if either is.
Variable mul(Operand a, Operand b, const Into& into = {});
/// `a / b`. Without rounding, integers give float32.
Variable div(Operand a, Operand b, const DivOptions& options = {});
/// The quotient rounded down, as Python's `//`.
Variable floor_divide(Operand a, Operand b, const Into& into = {});
/// What `floor_divide` leaves, with the sign of `b`.
Variable remainder(Operand a, Operand b, const Into& into = {});
/// What truncating division leaves, with the sign of `a`.
Variable fmod(Operand a, Operand b, const Into& into = {});
/// `base` to the power of `exponent`.
Variable pow(Operand base, Operand exponent, const Into& into = {});
/// `start + weight * (end - start)` for floats, exact at weights 0 and 1.
Variable lerp(VariableOperand start, VariableOperand end, Operand weight, const Into& into = {});

/// `-x`.
Variable neg(VariableOperand x, const Into& into = {});
/// The magnitude. Its gradient at 0 is 0.
Variable abs(VariableOperand x, const Into& into = {});
/// -1, 0 or 1; 0 for NaN.
Variable sign(VariableOperand x, const Into& into = {});
/// `x * x`.
Variable square(VariableOperand x, const Into& into = {});
/// `1 / x`.
Variable reciprocal(VariableOperand x, const Into& into = {});

/// Rounds down.
Variable floor(VariableOperand x, const Into& into = {});
/// Rounds up.
Variable ceil(VariableOperand x, const Into& into = {});
/// Rounds to nearest, and halves to even.
Variable round(VariableOperand x, const Into& into = {});
/// Rounds towards zero.
Variable trunc(VariableOperand x, const Into& into = {});

/// `add`, `sub`, `mul` and `div`.
[[nodiscard]] Variable operator+(Operand a, Operand b);
[[nodiscard]] Variable operator-(Operand a, Operand b);
[[nodiscard]] Variable operator*(Operand a, Operand b);
[[nodiscard]] Variable operator/(Operand a, Operand b);
/// `remainder`.
[[nodiscard]] Variable operator%(Operand a, Operand b);
/// `neg`.
[[nodiscard]] Variable operator-(VariableOperand x);

}  // namespace ember
