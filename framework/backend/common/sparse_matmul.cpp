// Products with a sparse matrix, for a back end that has no library for them.

#include "framework/backend/common/tensor_ops.hpp"

namespace ember::detail {

// Each row of the result is a weighted bag of the rows of `b`.
void Backend::sparse_matmul(const Tensor& indices, const Tensor& values, const Tensor& b,
                            const Tensor& out) {
  const Tensor rows = iota_tensor(out.size(0), out.device());
  const Tensor starts = rows.empty_like(DType::int64);
  count_below(indices.select(0, 0), rows, false, starts);
  gather_reduce(
      {.offsets = starts, .slots = values.numel(), .rows = indices.select(0, 1), .weights = values},
      b, out);
}

void Backend::sampled_matmul(const Tensor& indices, const Tensor& a, const Tensor& b,
                             const Tensor& out) {
  gather_dot(b, indices.select(0, 1), a, indices.select(0, 0), out);
}

}  // namespace ember::detail
