#pragma once

#include <cstdint>

#include "framework/io/checkpoint/load_plan.hpp"

namespace ember::detail {

/// Whether a value has the target's shape. A shard takes the whole tensor, or a copy of itself.
[[nodiscard]] bool fits(const Tensor& value, const Tensor& target);

/// Plans to copy each value into the target with its key, converting dtype and device. A target
/// that is there under several keys needs a value under one, and an `optional` one none. What does
/// not fit is refused, or if there is a place for it, `skipped`. A sparse target gets new contents,
/// so it must be the Variable itself and not a `detach()`.
[[nodiscard]] LoadPlan plan_copies(const StateDict& targets, const StateDict& values,
                                   const StateDict& optional = {},
                                   IncompatibleKeys* skipped = nullptr);

/// Whether two tensors of one shape have the same bits once they are converted to `dtype`.
[[nodiscard]] bool have_same_bits(const Tensor& a, const Tensor& b, DType dtype);

/// How many elements of a large tensor are read or compared at a time.
inline constexpr std::int64_t slab_elements = 1 << 18;

}  // namespace ember::detail
