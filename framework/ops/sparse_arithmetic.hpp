#pragma once

// Where arithmetic goes when an operand is sparse.

#include "framework/autograd/operand.hpp"

namespace ember::detail {

[[nodiscard]] inline bool is_sparse(const Operand& operand) {
  return operand.variable().defined() && operand.variable().is_sparse();
}

/// `a + scale * b`.
[[nodiscard]] Variable sparse_add(const char* operation, Operand& a, Operand& b, Scalar scale,
                                  const Variable& out);
[[nodiscard]] Variable sparse_mul(Operand& a, Operand& b, const Variable& out);

}  // namespace ember::detail
