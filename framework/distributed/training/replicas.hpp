#pragma once

#include "framework/distributed/transport/channel.hpp"
#include "framework/nn/module.hpp"

namespace ember::detail {

/// Whether it is this rank's rows of a sharded table, of which there are no replicas.
[[nodiscard]] inline bool is_shard(const Variable& x) {
  return value_of(x).tensor.shard() != nullptr;
}

/// Gives every rank rank 0's parameters and buffers. If the ranks' models differ, all throw an
/// error that names the first difference.
void make_replicas(Channel& channel, const nn::Module& model);

}  // namespace ember::detail
