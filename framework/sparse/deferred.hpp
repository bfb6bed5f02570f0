#pragma once

// The algebra of gradients that have not been built.

#include <span>

#include "framework/backend/plans/rows.hpp"
#include "framework/sparse/sparse_tensor.hpp"

namespace ember::detail {

/// The coalesced tensor that it stands for. This waits for the device, and nothing else here does.
[[nodiscard]] SparseTensor built(const DeferredGradient& gradient);

/// With one entry for each id. See `DeferredGradient::is_reduced`.
[[nodiscard]] DeferredGradient reduced(const DeferredGradient& gradient);

/// Reduces each alone and then adds them, with the bits that the built ones would give.
[[nodiscard]] DeferredGradient sum_of(const DeferredGradient& a, const DeferredGradient& b);

/// Gives the gradients, which are on one device, copies of their ids, offsets and weights.
void copy_entries(std::span<DeferredGradient* const> gradients);

}  // namespace ember::detail
