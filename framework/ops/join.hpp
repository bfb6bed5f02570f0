#pragma once

// Joining Variables along a dimension, and taking them apart again.

#include <cstdint>
#include <initializer_list>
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
/// Exactly `sections` consecutive views. The first ones are one longer if they cannot be equal.
[[nodiscard]] Variables tensor_split(const Variable& x, std::int64_t sections,
                                     std::int64_t dim = 0);
/// The views between `indices`, which are bounds as in `slice`.
[[nodiscard]] Variables tensor_split(const Variable& x, const std::vector<std::int64_t>& indices,
                                     std::int64_t dim = 0);
/// Keeps `{2}` from meaning two sections.
[[nodiscard]] Variables tensor_split(const Variable& x, std::initializer_list<std::int64_t> indices,
                                     std::int64_t dim = 0);
/// By a 0-d int64 number of sections, or by 1-D indices. It waits for their device.
[[nodiscard]] Variables tensor_split(const Variable& x, const Variable& indices_or_sections,
                                     std::int64_t dim = 0);
/// A view of each slice along `dim`, without that dimension.
[[nodiscard]] Variables unbind(const Variable& x, std::int64_t dim = 0);

}  // namespace ember
