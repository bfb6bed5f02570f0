#pragma once

// Joining Variables along a dimension, and taking them apart again.

#include <cstdint>
#include <vector>

#include "framework/ops/into.hpp"

namespace ember {

/// The Variables one after another along `dim`, in their common dtype. They agree in every other
/// extent, except that one of shape [0] fits anywhere and adds nothing.
[[nodiscard]] Variable cat(const Variables& tensors, std::int64_t dim = 0);
Variable cat(const Variables& tensors, std::int64_t dim, const Into& into);

/// Variables of one shape, side by side along a new dimension `dim`.
[[nodiscard]] Variable stack(const Variables& tensors, std::int64_t dim = 0);
Variable stack(const Variables& tensors, std::int64_t dim, const Into& into);

/// Consecutive views with these extents along `dim`, which must add up to that of `x`.
[[nodiscard]] Variables split(const Variable& x, const std::vector<std::int64_t>& sizes,
                              std::int64_t dim = 0);
/// Consecutive views of extent `size`. The last may be shorter.
[[nodiscard]] Variables split(const Variable& x, std::int64_t size, std::int64_t dim = 0);
/// `split` with the smallest size that gives no more than `chunks` views.
[[nodiscard]] Variables chunk(const Variable& x, std::int64_t chunks, std::int64_t dim = 0);
/// A view of each slice along `dim`, without that dimension.
[[nodiscard]] Variables unbind(const Variable& x, std::int64_t dim = 0);

}  // namespace ember
