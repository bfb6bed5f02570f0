#pragma once

// Random layouts, and the slow and obvious way to walk one.

#include <cstdint>
#include <random>
#include <vector>

#include "framework/core/tensor/layout.hpp"

namespace ember::test {

/// Seeded choices that are the same with every standard library.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  /// From 0 to `count - 1`.
  int below(std::int64_t count) { return static_cast<int>(engine_() % count); }
  bool one_in(int count) { return below(count) == 0; }

  Dims permutation(int rank) {
    Dims order;
    for (int dim = 0; dim < rank; ++dim) order.insert(below(dim + 1), dim);
    return order;
  }

  /// Without repeats, but perhaps permuted, offset and with gaps.
  detail::Layout layout(const Shape& shape) {
    detail::Layout layout = detail::Layout::contiguous(shape);
    if (one_in(3)) return layout;
    const bool permuted = one_in(2);
    const Dims order = permutation(shape.size());
    std::int64_t stride = one_in(4) ? 2 : 1;
    for (int i = shape.size() - 1; i >= 0; --i) {
      const std::int64_t dim = permuted ? order[i] : i;
      layout.strides[dim] = stride;
      stride *= shape[dim] + (one_in(4) ? 1 : 0);
    }
    layout.offset = below(4);
    return layout;
  }

 private:
  std::mt19937_64 engine_;
};

/// Where each element lies, in row-major order.
inline std::vector<std::int64_t> offsets_of(const detail::Layout& layout) {
  std::vector<std::int64_t> offsets(layout.shape.numel(), layout.offset);
  std::int64_t* const data = offsets.data();
  std::int64_t known = offsets.empty() ? 0 : 1;
  for (int dim = layout.shape.size() - 1; dim >= 0; --dim) {
    const std::int64_t end = known * layout.shape[dim];
    const std::int64_t stride = layout.strides[dim];
    for (std::int64_t i = known; i < end; ++i) data[i] = data[i - known] + stride;
    known = end;
  }
  return offsets;
}

}  // namespace ember::test
