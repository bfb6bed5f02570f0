#pragma once

// What changes for a thread while it captures a graph; see backend/graph.hpp.

#include "framework/core/device.hpp"

namespace ember::detail {
class Allocator;
}

namespace ember::detail::cuda {

[[nodiscard]] bool is_capturing(Device device);
/// Serves that thread's temporaries, from blocks that stay with the graph.
[[nodiscard]] Allocator& capture_allocator();

}  // namespace ember::detail::cuda
