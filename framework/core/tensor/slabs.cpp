#include "framework/core/tensor/slabs.hpp"

#include <algorithm>

namespace ember::detail {
namespace {

void cut_from(int dim, Slab slab, std::int64_t limit, FunctionRef<void(const Slab&)> visit) {
  if (slab.shape.numel() <= limit) return visit(slab);
  const std::int64_t extent = slab.shape[dim];
  const std::int64_t row = slab.shape.numel() / extent;
  const std::int64_t rows = std::max<std::int64_t>(limit / row, 1);
  for (; slab.start[dim] < extent; slab.start[dim] += rows, slab.first += rows * row) {
    slab.shape[dim] = std::min(rows, extent - slab.start[dim]);
    cut_from(dim + 1, slab, limit, visit);
  }
}

}  // namespace

Slab Slab::whole(const Shape& shape) {
  Slab slab{shape, shape};
  std::ranges::fill(slab.start, 0);
  return slab;
}

Slab Slab::moved_down(std::int64_t rows, const Shape& whole) const {
  if (rows == 0) return *this;
  Slab moved = *this;
  moved.start[0] += rows;
  moved.first += rows * (whole.numel() / whole[0]);
  return moved;
}

Tensor Slab::of(Tensor tensor) const {
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (tensor.size(dim) != 1) tensor = tensor.narrow(dim, start[dim], shape[dim]);
  }
  return tensor;
}

void for_each_slab(const Shape& shape, std::int64_t limit, FunctionRef<void(const Slab&)> visit) {
  cut_from(0, Slab::whole(shape), std::max<std::int64_t>(limit, 1), visit);
}

}  // namespace ember::detail
