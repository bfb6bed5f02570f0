#pragma once

#include "framework/backend/cuda/queue.hpp"
#include "framework/core/tensor.hpp"

namespace ember::detail::cuda {

/// Whether each of the matrices [batch, rows, columns] has contiguous rows, one after the other.
[[nodiscard]] bool is_row_major(const Tensor& matrices);

/// `out = a @ b`, or `out += a @ b`, for batches of float matrices that are not empty. `out` is
/// row-major; `a` and `b` are, or their transposes.
void cublas_multiply(Queue& queue, const Tensor& a, const Tensor& b, bool adds, const Tensor& out);

}  // namespace ember::detail::cuda
