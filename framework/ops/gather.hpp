#pragma once

// Reading and writing by index along one dimension. Indices are int64 or int32, and never negative.
// Each function returns a new Variable. One that is 0-d counts as 1-D.

#include <cstdint>
#include <optional>

#include "framework/autograd/variable.hpp"

namespace ember {

/// The options of `gather`.
struct GatherOptions {
  /// Makes the gradient of `x` sparse, with one entry for each index.
  bool sparse_grad = false;
};

/// The options of `index_add`.
struct IndexAddOptions {
  Scalar alpha = 1;  ///< multiplies `source`
};

/// How `scatter_reduce` combines the values that meet at one place.
enum class ScatterReduction : std::uint8_t { sum, prod, mean, amax, amin };

/// The options of `scatter_reduce`.
struct ScatterReduceOptions {
  /// Whether the element of `x` counts among those values. One that no index names stays either
  /// way.
  bool include_self = true;
};

/// The slices of `x` along `dim` that the 1-D `index` names.
[[nodiscard]] Variable index_select(const Variable& x, std::int64_t dim, const Variable& index);
/// `x`, with slice i of `source` added to slice `index[i]`. Repeated indices add up.
[[nodiscard]] Variable index_add(const Variable& x, std::int64_t dim, const Variable& index,
                                 const Variable& source, const IndexAddOptions& options = {});

/// One element of `x` for each of `index`: with `dim` 1, `x[i][index[i][j]]` at `[i][j]`.
[[nodiscard]] Variable gather(const Variable& x, std::int64_t dim, const Variable& index,
                              const GatherOptions& options = {});
/// `x`, with the elements of `src` at the places that `gather` would read. Where an index repeats,
/// the last value stays, and it alone gets a gradient.
[[nodiscard]] Variable scatter(const Variable& x, std::int64_t dim, const Variable& index,
                               const Variable& src);
/// The same with one value for all places.
[[nodiscard]] Variable scatter(const Variable& x, std::int64_t dim, const Variable& index,
                               Scalar value);
/// As `scatter`, but it adds. Repeated indices add up.
[[nodiscard]] Variable scatter_add(const Variable& x, std::int64_t dim, const Variable& index,
                                   const Variable& src);
/// As `scatter`, but it reduces. In `amax` and `amin` NaN wins, and equal values share the
/// gradient. The mean of integers is rounded down.
[[nodiscard]] Variable scatter_reduce(const Variable& x, std::int64_t dim, const Variable& index,
                                      const Variable& src, ScatterReduction reduce,
                                      const ScatterReduceOptions& options = {});
/// `gather`, where `x` and `indices` broadcast outside `dim`, and negative indices count from the
/// end. Without `dim`, both are flattened.
[[nodiscard]] Variable take_along_dim(const Variable& x, const Variable& indices,
                                      std::optional<std::int64_t> dim = {});

/// int64, with a new last dimension that is 1 at each of `classes` and 0 elsewhere. By default that
/// dimension ends with the largest class.
[[nodiscard]] Variable one_hot(const Variable& classes, std::int64_t num_classes = -1);

}  // namespace ember
