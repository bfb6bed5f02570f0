#pragma once

#include <bit>

#include "framework/backend/cuda/runtime/queue.hpp"
#include "framework/core/tensor/tensor.hpp"

namespace ember::detail::cuda {

/// The bits that the numbers below `count` need.
[[nodiscard]] inline int bits_for(std::int64_t count) {
  return count <= 1 ? 0 : static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count - 1)));
}

/// Sorts the int64 `order`, which names columns of the contiguous `keys` [bits.size(), n], by those
/// columns. Equal ones stay in order. A key in row r is unsigned and has `bits[r]` bits.
void radix_sort(Queue& queue, const Tensor& keys, const Shape& bits, const Tensor& order);

}  // namespace ember::detail::cuda
