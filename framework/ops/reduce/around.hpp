#pragma once

#include "framework/backend/common/tensor_ops.hpp"

namespace ember::detail {

/// The same elements as [outer, length, inner].
[[nodiscard]] inline Tensor around(const Tensor& tensor, int axis) {
  const Shape& shape = tensor.shape();
  if (shape.empty()) return reshaped(tensor, {1, 1, 1});
  return reshaped(tensor, {shape.slice(0, axis).numel(), shape[axis],
                           shape.slice(axis + 1, shape.size()).numel()});
}

}  // namespace ember::detail
