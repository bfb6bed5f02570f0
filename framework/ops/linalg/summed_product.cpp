#include "framework/ops/linalg/summed_product.hpp"

#include "framework/ops/matmul.hpp"
#include "framework/ops/views.hpp"

namespace ember::detail {
namespace {

Shape padded_to_rank(Shape shape, int rank) {
  while (shape.size() < rank) shape.insert(0, 1);
  return shape;
}

/// Merges the `summed` dimensions of `batch` into dimension `inner` of the matrices, -1 or -2.
Variable folded(Variable x, const Shape& batch, DimSet summed, int inner) {
  const int rank = batch.size() + 2;
  Shape shape = padded_to_rank(x.shape(), rank);
  x = reshape(x, shape);
  Dims order;
  Dims moved;
  Shape merged;
  for (int dim = 0; dim < batch.size(); ++dim) {
    if (summed.contains(dim)) shape[dim] = batch[dim];
    (summed.contains(dim) ? moved : order).push_back(dim);
    if (!summed.contains(dim)) merged.push_back(shape[dim]);
  }
  merged = join(merged, shape.slice(rank - 2, rank));
  if (inner == -1) order.push_back(rank - 2);
  for (const std::int64_t dim : moved) {
    order.push_back(dim);
    merged[inner] *= shape[dim];
  }
  if (inner == -2) order.push_back(rank - 2);
  order.push_back(rank - 1);
  return reshape(permute(expand(x, shape), order), merged);
}

}  // namespace

Variable summed_product(const Variable& a, const Variable& b, const Shape& shape) {
  const Shape batch =
      broadcast_shapes("matmul", a.shape().slice(0, a.dim() - 2), b.shape().slice(0, b.dim() - 2));
  const Shape own = padded_to_rank(shape, batch.size() + 2);
  DimSet summed;
  for (int dim = 0; dim < batch.size(); ++dim) {
    if (own[dim] != batch[dim]) summed.insert(dim);
  }
  if (summed.empty()) return matmul(a, b);
  return reshape(matmul(folded(a, batch, summed, -1), folded(b, batch, summed, -2)), shape);
}

}  // namespace ember::detail
