#pragma once

// Reading and writing by index along one dimension. Indices are int64 or int32, and never negative.
// Each function returns a new Variable. One that is 0-d counts as 1-D.

#include <cstdint>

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

/// int64, with a new last dimension that is 1 at each of `classes` and 0 elsewhere. By default that
/// dimension ends with the largest class.
[[nodiscard]] Variable one_hot(const Variable& classes, std::int64_t num_classes = -1);

}  // namespace ember
