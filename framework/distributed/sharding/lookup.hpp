#pragma once

#include <memory>
#include <span>
#include <string>

#include "framework/distributed/transport/channel.hpp"
#include "framework/ops/nn/bags.hpp"

namespace ember::detail {

/// Sends this rank's checked bags to the owners of their tables, and returns their pooled rows.
[[nodiscard]] Variable look_up_shards(const std::weak_ptr<Channel>& channel,
                                      const std::string& operation,
                                      std::span<const BagLookup> asked);

}  // namespace ember::detail
