#pragma once

// Proving indices valid without asking the GPU that holds them. A kernel forgets what was known of
// the storage that it writes; see `Tensor::bytes`. Afterwards these rules may learn it anew, but
// only where the kernel wrote all of that storage.

#include "framework/backend/backend.hpp"

namespace ember::detail {

/// False says nothing: then the device must look.
[[nodiscard]] bool is_known_valid(const Tensor& indices, const IndexRule& rule);
[[nodiscard]] bool are_known_valid(std::span<const IndexCheck> checks);

/// It goes through the elements of a contiguous `from` that is on the host.
void learn_from_copy(const Tensor& from, const Tensor& to);
/// Each element of `out` is one of `table`.
void learn_from_gather(const Tensor& table, const Tensor& out);
/// Each element lies in [0, `count`).
void learn_from_positions(const Tensor& positions, std::int64_t count);

// These take the arguments of their kernels.
void learn_from_map(Map map, DType compute, std::span<const MapInput> inputs, const Tensor& out);
void learn_from_random(const Distribution& distribution, const Tensor& out);
void learn_from_arange(Scalar start, Scalar step, const Tensor& out);
void learn_from_reduce(const Reduce& plan, const Tensor& input, DimSet dims, const Tensor& out);

}  // namespace ember::detail
