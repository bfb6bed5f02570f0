#pragma once

// Moves a sharded tensor to and from rank 0, a slab of the whole at a time.

#include "framework/core/tensor/slabs.hpp"
#include "framework/distributed/transport/channel.hpp"

namespace ember::detail {

/// On rank 0, that slab, on the host. `own` is this rank's shard.
[[nodiscard]] Tensor gather_slab(Channel& channel, const Tensor& own, const Slab& slab);

/// Writes rank 0's `values`, which are that slab, into the shards that hold any of it.
void scatter_slab(Channel& channel, const Tensor& values, const Slab& slab, const Tensor& own);

}  // namespace ember::detail
