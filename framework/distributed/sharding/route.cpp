#include "framework/distributed/sharding/route.hpp"

#include "framework/autograd/engine/pass_scope.hpp"
#include "framework/autograd/record.hpp"
#include "framework/autograd/tape/hooks.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/distributed/group/collectives.hpp"

namespace ember::detail {
namespace {

std::vector<Message> messages_in(const Tensor& tensor, const std::vector<Route::Block>& blocks) {
  std::vector<Message> messages;
  for (Route::Block block : blocks) {
    block.place.offset += tensor.layout().offset;
    if (block.place.shape.numel() > 0) messages.push_back({block.peer, tensor.view(block.place)});
  }
  return messages;
}

Variable move_blocks(Channel& channel, const Variable& x, const std::vector<Route::Block>& sends,
                     const std::vector<Route::Block>& receives, const Shape& shape, double scale) {
  const Tensor result = Tensor::empty(shape, x.dtype(), x.device());
  channel.prepare_for(x.device());
  all_to_all(channel,
             {messages_in(contiguous(value_of(x).tensor), sends), messages_in(result, receives)},
             scale);
  return Variable(result);
}

/// A route on the tape.
struct WayBack {
  Route route;
  Shape input;
  bool is_awaited = false;  ///< by the other ranks, in this backward

  /// Makes their backward throw as well, where they would wait for this rank until the timeout.
  void abandon() noexcept {
    try {
      if (is_awaited) open_channel(route.channel)->rendezvous("an exception in backward");
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): that exception says more
    }
  }
};

Variable route_back(const Variable& g, const std::shared_ptr<WayBack>& way) {
  const Route& route = way->route;
  const std::shared_ptr<Channel> channel = open_channel(route.channel);
  way->is_awaited = false;
  channel->rendezvous("the backward of " + route.operation);
  return move_blocks(*channel, g, route.receives, route.sends, way->input, route.gradient_scale);
}

}  // namespace

std::shared_ptr<Channel> open_channel(const std::weak_ptr<Channel>& channel) {
  std::shared_ptr<Channel> open = channel.lock();
  if (!open) fail("ShardedEmbeddingBagCollection: its ProcessGroup has been destroyed");
  return open;
}

Variable routed(const Variable& x, const Route& route) {
  const std::shared_ptr<Channel> channel = open_channel(route.channel);
  const auto way = std::make_shared<WayBack>(WayBack{route, x.shape()});
  Variable result =
      record("all_to_all", move_blocks(*channel, x, route.sends, route.receives, route.result, 1),
             wrt(x, route_back, way).once_differentiable());
  if (!result.requires_grad()) return result;
  (void)result.state().edge.node->ensure_hooks().add(
      Hooks::before_backward, [way, order = channel->number](const Variable& /*none*/) {
        way->is_awaited = true;
        PassScope::current()->at_end(order, [] {}, [way] { way->abandon(); });
        return Variable();
      });
  return result;
}

}  // namespace ember::detail
