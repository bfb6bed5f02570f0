#pragma once

// Copies with the elements in another order, repeated or partly cleared.

#include <cstdint>
#include <optional>

#include "framework/autograd/variable.hpp"

namespace ember {

/// The options of `repeat_interleave`.
struct RepeatInterleaveOptions {
  std::optional<std::int64_t> output_size = {};  ///< the sum of the repeats, which is then checked
};

/// Reverses the order along each of `dims`.
[[nodiscard]] Variable flip(const Variable& x, const Dims& dims);
/// Moves the elements `shifts[i]` places along `dims[i]`; those that leave come back at the other
/// end. Without `dims`, one shift moves them in row-major order.
[[nodiscard]] Variable roll(const Variable& x, const Dims& shifts, const Dims& dims = {});
/// Lays `repeats[i]` copies side by side along dimension i. Extra repeats make leading dimensions.
[[nodiscard]] Variable repeat(const Variable& x, const Shape& repeats);
/// As `repeat`, but with fewer `dims` than dimensions the leading ones stay as they are.
[[nodiscard]] Variable tile(const Variable& x, const Shape& dims);
/// Each slice along `dim`, `repeats` times in a row. Without `dim`, `x` is flattened.
[[nodiscard]] Variable repeat_interleave(const Variable& x, std::int64_t repeats,
                                         std::optional<std::int64_t> dim = {},
                                         const RepeatInterleaveOptions& options = {});
/// The same with a count for each slice, or one for all. It waits for its device.
[[nodiscard]] Variable repeat_interleave(const Variable& x, const Variable& repeats,
                                         std::optional<std::int64_t> dim = {},
                                         const RepeatInterleaveOptions& options = {});
/// Each number i, `repeats[i]` times in a row.
[[nodiscard]] Variable repeat_interleave(const Variable& repeats);

/// The matrices in the last two dimensions, with zeros above the `diagonal`. The main one is 0, and
/// those above it are positive.
[[nodiscard]] Variable tril(const Variable& x, std::int64_t diagonal = 0);
/// The same with zeros below it.
[[nodiscard]] Variable triu(const Variable& x, std::int64_t diagonal = 0);

/// Square matrices, in dimensions `dim1` and `dim2` of the result, whose `diagonal` is `x`. They
/// are zero elsewhere.
[[nodiscard]] Variable diag_embed(const Variable& x, std::int64_t offset = 0,
                                  std::int64_t dim1 = -2, std::int64_t dim2 = -1);
/// The matrix with a vector on that diagonal, or a copy of that diagonal of a matrix.
[[nodiscard]] Variable diag(const Variable& x, std::int64_t diagonal = 0);

}  // namespace ember
