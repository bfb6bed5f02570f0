#pragma once

// How the checks read elements and name their indices.

#include <cstdint>
#include <vector>

#include "framework/autograd/engine/primitives.hpp"

namespace ember::detail {

/// The elements of the dense equal, in row-major order.
template <class T = double>
[[nodiscard]] std::vector<T> elements_of(const Variable& x) {
  return densify(x.detach()).to_vector<T>();
}

/// The index of the element that comes at `position` in row-major order.
[[nodiscard]] inline Dims index_at(std::int64_t position, const Shape& shape) {
  Dims index;
  for (int dim = shape.size() - 1; dim >= 0; --dim) {
    index.insert(0, position % shape[dim]);
    position /= shape[dim];
  }
  return index;
}

}  // namespace ember::detail
