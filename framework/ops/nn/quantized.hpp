#pragma once

// The operations behind the modules of nn/quantized.hpp.

#include <cstdint>

#include "framework/autograd/variable.hpp"
#include "framework/backend/plans/quantized.hpp"
#include "framework/ops/embedding.hpp"

namespace ember::detail {

/// A module's 8-bit weights, laid out as in `QuantizedMatrix`.
struct QuantizedWeight {
  Variable codes;
  Variable scale_offset;
  std::int64_t group_size = 0;

  /// For a kernel. The module's members can be assigned to, so this checks them.
  [[nodiscard]] QuantizedMatrix checked(const char* operation) const;
};

/// The group size that makes a whole row one group.
inline constexpr std::int64_t whole_row = std::int64_t{1} << 62;

/// A matrix of zeros.
[[nodiscard]] QuantizedWeight quantized_zeros(const char* operation, std::int64_t rows,
                                              std::int64_t columns, std::int64_t group_size,
                                              Device device);

/// Writes the nearest codes for `values` [rows, columns], on a scale that runs from each group's
/// minimum to its maximum.
void quantize_into(const char* operation, const Variable& values, const QuantizedWeight& out);

[[nodiscard]] Variable dequantize(const char* operation, const QuantizedWeight& weight,
                                  DType dtype);

/// As `linear`, in the dtype of `x`.
[[nodiscard]] Variable quantized_linear(const Variable& x, const QuantizedWeight& weight,
                                        const Variable& bias);

/// As `embedding_bag`, in float32, for a table with one group in each row. It is defined beside
/// that function.
[[nodiscard]] Variable quantized_embedding_bag(const Variable& ids, const QuantizedWeight& table,
                                               const Variable& offsets,
                                               const EmbeddingBagOptions& options);

}  // namespace ember::detail
