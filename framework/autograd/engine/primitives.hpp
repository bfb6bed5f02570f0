#pragma once

// The few differentiable operations that the engine itself needs. Arguments are already checked.

#include "framework/autograd/variable.hpp"

namespace ember::detail {

/// The rule of an operation that hands its gradient on unchanged.
inline constexpr auto identity_rule = [](const Variable& g) { return g; };

/// A copy, dense or sparse.
[[nodiscard]] Variable copy_of(const Variable& x);
/// `x` itself where nothing changes.
[[nodiscard]] Variable cast(const Variable& x, DType dtype, Device device);

/// The sum of two Variables of one shape and dtype, each dense or sparse.
[[nodiscard]] Variable plus(const Variable& a, const Variable& b);

/// Sums a dense Variable over the dimensions along which `shape` broadcasts to it.
[[nodiscard]] Variable sum_to(const Variable& x, const Shape& shape);
/// The view that broadcasts it.
[[nodiscard]] Variable broadcast_to(const Variable& x, const Shape& shape);

/// `x` itself if it is dense.
[[nodiscard]] Variable densify(const Variable& x);
/// The sparse Variable with these values at the pattern's entries.
[[nodiscard]] Variable assemble(const Ref<Pattern>& pattern, const Variable& values);
/// What a dense or sparse Variable holds at the pattern's entries. It is the transpose of
/// `assemble`.
[[nodiscard]] Variable sample(const Variable& x, const Ref<Pattern>& pattern);

/// Zeros: dense, or for a sparse signature zero-filled.
[[nodiscard]] Variable zeros_for(const Signature& signature);

[[nodiscard]] bool holds_nan(const Variable& x);

}  // namespace ember::detail
