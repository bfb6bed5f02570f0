#pragma once

// Copies with the elements in another order, repeated or partly cleared.

#include <cstdint>

#include "framework/autograd/variable.hpp"

namespace ember {

/// Reverses the order along each of `dims`.
[[nodiscard]] Variable flip(const Variable& x, const Dims& dims);
/// Moves the elements `shifts[i]` places along `dims[i]`; those that leave come back at the other
/// end. Without `dims`, one shift moves them in row-major order.
[[nodiscard]] Variable roll(const Variable& x, const Dims& shifts, const Dims& dims = {});
/// Lays `repeats[i]` copies side by side along dimension i. Extra repeats make leading dimensions.
[[nodiscard]] Variable repeat(const Variable& x, const Shape& repeats);

/// The matrices in the last two dimensions, with zeros above the `diagonal`. The main one is 0, and
/// those above it are positive.
[[nodiscard]] Variable tril(const Variable& x, std::int64_t diagonal = 0);
/// The same with zeros below it.
[[nodiscard]] Variable triu(const Variable& x, std::int64_t diagonal = 0);

}  // namespace ember
