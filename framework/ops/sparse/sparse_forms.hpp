#pragma once

// Where the public operations go when an argument is sparse.

#include <cstdint>

#include "framework/autograd/operand.hpp"
#include "framework/ops/sparse/sparse_parts.hpp"

namespace ember::detail {

[[nodiscard]] inline bool is_sparse(const Operand& operand) {
  return is_sparse(operand.variable());
}

// sparse_arithmetic.cpp

/// `a + scale * b`.
[[nodiscard]] Variable sparse_add(const char* operation, Operand& a, Operand& b, Scalar scale,
                                  const Variable& out);
[[nodiscard]] Variable sparse_mul(Operand& a, Operand& b, const Variable& out);
[[nodiscard]] Variable sparse_div(Operand& a, Operand& b, const Variable& out);

// sparse_products.cpp

[[nodiscard]] Variable sparse_matmul(const Variable& a, const Variable& b, const Variable& out);

// sparse_softmax.cpp

[[nodiscard]] Variable sparse_softmax(const char* operation, const Variable& x, std::int64_t dim,
                                      bool logarithm, const Variable& out);

// sparse_shape.cpp

[[nodiscard]] Variable sparse_sum(const char* operation, const Variable& x, const Dims& dims,
                                  bool keepdim, const Variable& out);
[[nodiscard]] Variable sparse_mean(const Variable& x, const Dims& dims, bool keepdim,
                                   const Variable& out);
[[nodiscard]] Variable sparse_norm(const Variable& x, const Dims& dims, double ord, bool keepdim,
                                   const Variable& out);
/// `order` is a permutation, counted from the front.
[[nodiscard]] Variable sparse_permute(const Variable& x, const Dims& order);
[[nodiscard]] Variable sparse_index_select(const Variable& x, std::int64_t dim,
                                           const Variable& index);
[[nodiscard]] Variable sparse_cat(const Variables& tensors, std::int64_t dim, const Variable& out);

}  // namespace ember::detail
