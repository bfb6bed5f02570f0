#pragma once

// What embedding and embedding_bag share: checking ids, and sending gradients back to the table.

#include <cstdint>
#include <optional>

#include "framework/autograd/variable.hpp"
#include "framework/backend/plans/quantized.hpp"
#include "framework/backend/plans/rows.hpp"

namespace ember::detail {

/// Integer indices as a contiguous, flat int64 Variable. It shares their storage where it can, so
/// that a later change to them is noticed.
[[nodiscard]] Variable flat_indices(const char* operation, const char* argument,
                                    const Variable& indices);

/// Refuses flat offsets into `ids` that do not start at 0, that decrease or pass the end, or that
/// do not finish there although they are `closed`.
void check_offsets(const char* operation, const char* argument, const Variable& offsets,
                   const Variable& ids, bool closed);

/// Scales down, in place and off the tape, each row named in the checked `ids` whose norm exceeds
/// `max_norm`.
void renormalise(const char* operation, const Variable& weight, const Variable& ids,
                 std::optional<double> max_norm, double norm_type);

/// A table, and how its gradient is formed.
struct Lookup {
  Lookup(const char* operation, const Variable& weight, std::optional<std::int64_t> padding_idx,
         bool scale_grad_by_freq, bool wants_sparse);
  /// A table of 8-bit weights, which has no gradient.
  Lookup(const char* operation, const QuantizedMatrix& table,
         std::optional<std::int64_t> padding_idx);

  /// `flat_indices`, each within the table.
  [[nodiscard]] Variable checked_ids(const char* operation, const Variable& ids) const;

  /// The table's gradient, sparse, in one kernel, off the tape. `entries` says what each id
  /// receives from `g` [rows, width]; this fills in its segments.
  [[nodiscard]] Variable fused_gradient(const Variable& ids, const Variable& g,
                                        GatherReduce entries) const;
  /// The same in differentiable operations, from one row of `g` per id.
  [[nodiscard]] Variable composite_gradient(const Variable& ids, const Variable& g) const;

  std::int64_t rows = 0;
  std::int64_t width = 0;
  std::int64_t padding = skip_nothing;
  Device device;
  bool by_frequency = false;
  bool sparse = false;
};

}  // namespace ember::detail
