#pragma once

#include "framework/ops/into.hpp"

namespace ember {

/// The matrix product over the last two dimensions, with the others broadcast. A 1-D operand counts
/// as a row on the left and as a column on the right, and that dimension is dropped.
Variable matmul(const Variable& a, const Variable& b, const Into& into = {});

/// `x @ weight.T + bias`, for `x` [..., in], `weight` [out, in] and an optional `bias` [out].
Variable linear(const Variable& x, const Variable& weight, const Variable& bias = {},
                const Into& into = {});

}  // namespace ember
