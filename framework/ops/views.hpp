#pragma once

// Other ways to see the same elements. A write to a view changes its base, and both stay
// differentiable. Negative dimensions and indices count from the end.

#include <cstdint>
#include <optional>

#include "framework/autograd/variable.hpp"

namespace ember {

/// The order of the first two dimensions of a grid: that of a matrix, or swapped, as in a plot.
enum class GridIndexing : std::uint8_t { ij, xy };

/// The options of `meshgrid`.
struct MeshgridOptions {
  GridIndexing indexing = GridIndexing::ij;
};

/// The elements in row-major order under another shape, in which one extent may be -1. It is a view
/// where the strides allow one, else a copy.
[[nodiscard]] Variable reshape(const Variable& x, const Shape& shape);
/// As `reshape`, but throws rather than copy.
[[nodiscard]] Variable view(const Variable& x, const Shape& shape);
/// Merges the dimensions from `start_dim` to `end_dim`, inclusive, as `reshape` would.
[[nodiscard]] Variable flatten(const Variable& x, std::int64_t start_dim = 0,
                               std::int64_t end_dim = -1);
/// Splits one dimension into several, of which one may be -1.
[[nodiscard]] Variable unflatten(const Variable& x, std::int64_t dim, const Shape& sizes);
/// Drops every dimension of extent 1.
[[nodiscard]] Variable squeeze(const Variable& x);
/// Drops those of `dims` that have extent 1.
[[nodiscard]] Variable squeeze(const Variable& x, const Dims& dims);
/// Inserts a dimension of extent 1.
[[nodiscard]] Variable unsqueeze(const Variable& x, std::int64_t dim);
/// Broadcasts without copying. An extent of -1 keeps the old one.
[[nodiscard]] Variable expand(const Variable& x, const Shape& shape);
/// Expands each 1-D Variable to the grid that has one dimension for each of them.
[[nodiscard]] Variables meshgrid(const Variables& tensors, const MeshgridOptions& options = {});

/// Reorders the dimensions: the result's dimension i is `dims[i]`.
[[nodiscard]] Variable permute(const Variable& x, const Dims& dims);
/// Swaps two dimensions.
[[nodiscard]] Variable transpose(const Variable& x, std::int64_t dim0, std::int64_t dim1);
/// Moves dimension `source[i]` to `destination[i]`. The others keep their order.
[[nodiscard]] Variable movedim(const Variable& x, const Dims& source, const Dims& destination);

/// One slice, without its dimension.
[[nodiscard]] Variable select(const Variable& x, std::int64_t dim, std::int64_t index);
/// Python's `start:end:step` along one dimension. The bounds are clipped, and `step` is positive.
[[nodiscard]] Variable slice(const Variable& x, std::int64_t dim = 0,
                             std::optional<std::int64_t> start = {},
                             std::optional<std::int64_t> end = {}, std::int64_t step = 1);
/// `length` slices from `start` on, which must all exist.
[[nodiscard]] Variable narrow(const Variable& x, std::int64_t dim, std::int64_t start,
                              std::int64_t length);
/// The elements whose index in `dim2` is `offset` above that in `dim1`, as a new last dimension in
/// place of those two.
[[nodiscard]] Variable diagonal(const Variable& x, std::int64_t offset = 0, std::int64_t dim1 = 0,
                                std::int64_t dim2 = 1);

/// Windows of `size` slices, `step` apart. `dimension` counts them, and a new last dimension runs
/// through each. Windows that overlap cannot be written to.
[[nodiscard]] Variable unfold(const Variable& x, std::int64_t dimension, std::int64_t size,
                              std::int64_t step);

}  // namespace ember
