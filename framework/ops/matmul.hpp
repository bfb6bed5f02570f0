#pragma once

#include "framework/ops/into.hpp"

namespace ember {

/// The matrix product over the last two dimensions, with the others broadcast. A 1-D operand counts
/// as a row on the left and as a column on the right, and that dimension is dropped.
Variable matmul(const Variable& a, const Variable& b, const Into& into = {});

/// `matmul` for `a` [batch, m, k] and `b` [batch, k, n] alone, without broadcasting.
Variable bmm(const Variable& a, const Variable& b, const Into& into = {});

/// The inner product of two 1-D Variables of one length.
Variable dot(const Variable& a, const Variable& b, const Into& into = {});

/// The sum of a matrix's diagonal. Integers and bools give int64.
[[nodiscard]] Variable trace(const Variable& x);

/// `x @ weight.T + bias`, for `x` [..., in], `weight` [out, in] and an optional `bias` [out].
Variable linear(const Variable& x, const Variable& weight, const Variable& bias = {},
                const Into& into = {});

}  // namespace ember
