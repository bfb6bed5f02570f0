#pragma once

#include "framework/backend/cuda/runtime/queue.hpp"
#include "framework/core/tensor/tensor.hpp"

namespace ember::detail::cuda {

/// Copies the `rows` of a table, each of them contiguous, to the contiguous `out`. Any dtype.
void copy_rows(Queue& queue, const Tensor& table, const Tensor& rows, const Tensor& out);

}  // namespace ember::detail::cuda
