#pragma once

// The differentiable all-to-all.

#include <memory>
#include <string>
#include <vector>

#include "framework/autograd/variable.hpp"
#include "framework/distributed/transport/channel.hpp"

namespace ember::detail {

/// Refuses a channel whose group has been destroyed.
[[nodiscard]] std::shared_ptr<Channel> open_channel(const std::weak_ptr<Channel>& channel);

/// Where the elements of a rank's contiguous tensor go, and where those of its result come from.
/// The blocks of each side cover it once. Between two ranks they pair up in order.
struct Route {
  struct Block {
    int peer;
    Layout place;
  };

  std::string operation;
  std::weak_ptr<Channel> channel;
  std::vector<Block> sends = {};
  std::vector<Block> receives = {};
  Shape result = {};
  double gradient_scale = 1;
};

/// Goes on with the operation that is open. Backward opens one of its own, and takes the route
/// back.
[[nodiscard]] Variable routed(const Variable& x, const Route& route);

}  // namespace ember::detail
