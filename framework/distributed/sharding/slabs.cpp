#include "framework/distributed/sharding/slabs.hpp"

#include <algorithm>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/distributed/group/collectives.hpp"

namespace ember::detail {
namespace {

/// The rows of a slab that one rank holds.
struct HeldRows {
  HeldRows(const Shard& shard, int rank, const Slab& slab)
      : first(std::max(shard.bounds[rank], slab.start[0])),
        count(std::min(shard.bounds[rank + 1], slab.start[0] + slab.shape[0]) - first) {}

  std::int64_t first;
  std::int64_t count;  ///< 0 or less if there are none
};

/// Undefined if this rank holds none of the slab.
Tensor own_part(const Tensor& own, Slab slab) {
  const Shard& shard = *own.shard();
  const HeldRows held(shard, shard.rank, slab);
  if (held.count <= 0) return {};
  slab.start[0] = held.first - shard.first_row();
  slab.shape[0] = held.count;
  return slab.of(own);
}

std::vector<Message> parts_by_rank(const Tensor& values, const Slab& slab, const Shard& shard) {
  std::vector<Message> parts;
  for (int rank = 0; rank + 1 < std::ssize(shard.bounds); ++rank) {
    if (const HeldRows held(shard, rank, slab); held.count > 0)
      parts.push_back({rank, values.narrow(0, held.first - slab.start[0], held.count)});
  }
  return parts;
}

}  // namespace

Tensor gather_slab(Channel& channel, const Tensor& own, const Slab& slab) {
  Transfer transfer;
  Tensor values;
  if (const Tensor part = own_part(own, slab); part.defined())
    transfer.sends.push_back({0, on_device(part, Device::cpu())});
  if (channel.job.rank == 0) {
    values = Tensor::empty(slab.shape, own.dtype());
    transfer.receives = parts_by_rank(values, slab, *own.shard());
  }
  all_to_all(channel, transfer);
  return values;
}

void scatter_slab(Channel& channel, const Tensor& values, const Slab& slab, const Tensor& own) {
  Transfer transfer;
  const Tensor part = own_part(own, slab);
  if (part.defined()) transfer.receives.push_back({0, Tensor::empty(part.shape(), own.dtype())});
  if (channel.job.rank == 0)
    transfer.sends = parts_by_rank(converted(values, own.dtype()), slab, *own.shard());
  all_to_all(channel, transfer);
  if (part.defined()) copy_into(transfer.receives[0].tensor, part);
}

}  // namespace ember::detail
