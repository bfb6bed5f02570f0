#pragma once

#include <cstdint>

#include "framework/core/function_ref.hpp"
#include "framework/core/tensor/tensor.hpp"

namespace ember::detail {

/// A box of a shape's elements that are consecutive in row-major order.
struct Slab {
  Shape start;
  Shape shape;
  std::int64_t first = 0;  ///< the row-major position of its first element

  [[nodiscard]] static Slab whole(const Shape& shape);

  /// The slab this many rows further on, in a tensor of that shape.
  [[nodiscard]] Slab moved_down(std::int64_t rows, const Shape& whole) const;

  /// That part of a tensor's leading dimensions. One of extent 1 is broadcast, and stays.
  [[nodiscard]] Tensor of(Tensor tensor) const;
};

/// Cuts a shape into slabs of at most `limit` elements, and visits them in order. The first is the
/// largest.
void for_each_slab(const Shape& shape, std::int64_t limit, FunctionRef<void(const Slab&)> visit);

}  // namespace ember::detail
