#pragma once

// Results whose size depends on the data. Each waits for its device.

#include <cstdint>
#include <optional>

#include "framework/autograd/variable.hpp"

namespace ember {

/// The options of `unique`, `unique_consecutive` and their `_all` forms.
struct UniqueOptions {
  /// Compare whole slices along this dimension, not single elements.
  std::optional<std::int64_t> dim = {};
};

/// Distinct values, and how the input is made of them.
struct UniqueResult {
  Variable values;
  Variable inverse;  ///< int64: for each element or slice of the input, its place in `values`
  Variable counts;   ///< int64: how often each value occurs
};

/// The coordinates of the elements that are not 0, in row-major order: int64 [count, x.dim()].
[[nodiscard]] Variable nonzero(const Variable& x);
/// The elements of `x` where the bool `mask` holds, in row-major order. The two broadcast.
[[nodiscard]] Variable masked_select(const Variable& x, const Variable& mask);
/// `x`, with the first elements of `source` in place of those that `masked_select` would give.
[[nodiscard]] Variable masked_scatter(const Variable& x, const Variable& mask,
                                      const Variable& source);

/// The distinct values, ascending. No NaN equals another. A value's gradient goes to its first
/// occurrence.
[[nodiscard]] Variable unique(const Variable& x, const UniqueOptions& options = {});
/// The same with `return_inverse` and `return_counts`.
[[nodiscard]] UniqueResult unique_all(const Variable& x, const UniqueOptions& options = {});

/// The first of each run of equal neighbours.
[[nodiscard]] Variable unique_consecutive(const Variable& x, const UniqueOptions& options = {});
/// The same with `return_inverse` and `return_counts`.
[[nodiscard]] UniqueResult unique_consecutive_all(const Variable& x,
                                                  const UniqueOptions& options = {});

}  // namespace ember
