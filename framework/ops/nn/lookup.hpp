#pragma once

// What embedding and embedding_bag share: checking ids, and sending gradients back to the table.

#include <cstdint>
#include <optional>
#include <vector>

#include "framework/autograd/tape/deferred_results.hpp"
#include "framework/autograd/variable.hpp"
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
/// `max_norm`. An id that equals `skip` names none.
void renormalise(const char* operation, const Variable& weight, const Variable& ids,
                 std::optional<double> max_norm, double norm_type,
                 std::int64_t skip = skip_nothing);

/// A table, and how its gradient is formed.
struct Lookup {
  Lookup(const char* operation, const Variable& weight, std::optional<std::int64_t> padding_idx,
         bool scale_grad_by_freq, bool wants_sparse);
  /// A table of that shape, whatever holds it, with a sparse gradient.
  Lookup(const char* operation, const Shape& shape, Device place,
         std::optional<std::int64_t> padding_idx, bool scale_grad_by_freq);

  /// `flat_indices`, on the table's device.
  [[nodiscard]] Variable flat_ids(const char* operation, const Variable& ids) const;
  /// Refuses flat ids that are not all within the table.
  void check_ids(const char* operation, const Variable& ids) const;

  /// The table's gradient where each id has a row of `g` [ids, width]. It refers to both.
  [[nodiscard]] DeferredGradient deferred_gradient(const Variable& ids, const Variable& g) const;
  /// The same, sparse, in differentiable operations.
  [[nodiscard]] Variable composite_gradient(const Variable& ids, const Variable& g) const;

  std::int64_t rows = 0;
  std::int64_t width = 0;
  std::int64_t padding = skip_nothing;  ///< for a shard it may be `rows`, which names no row
  Device device;
  bool by_frequency = false;
  bool sparse = false;
};

/// An upstream gradient that nobody else can change, if a gradient that is `deferred` is to keep
/// it.
[[nodiscard]] Variable upstream_to_keep(const Variable& g, bool deferred);

/// Gives the gradients that are to stay `deferred` beyond this backward pass copies of their
/// entries. The engine adds the others to a dense table.
[[nodiscard]] std::vector<TableGradient> detached(std::vector<TableGradient> gradients,
                                                  bool deferred);

}  // namespace ember::detail
