#pragma once

#include <vector>

#include "framework/core/tensor/tensor.hpp"

namespace ember::detail {

/// A contiguous tensor to send to a rank, or the buffer for one from it.
struct Message {
  int peer;
  Tensor tensor;

  [[nodiscard]] std::int64_t bytes() const { return tensor.numel() * size_of(tensor.dtype()); }
};

/// What one rank sends and receives in one round. Between two ranks, messages keep their order.
struct Transfer {
  std::vector<Message> sends = {};
  std::vector<Message> receives = {};
};

}  // namespace ember::detail
