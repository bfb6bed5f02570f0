#pragma once

#include "framework/backend/cuda/runtime/queue.hpp"
#include "framework/core/tensor/tensor.hpp"

struct cublasContext;

namespace ember::detail::cuda {

/// Whether each of the matrices [batch, rows, columns] has contiguous rows, one after the other.
[[nodiscard]] bool is_row_major(const Tensor& matrices);

/// `out = alpha * a @ b + beta * out`. With a beta of 0, `out` is not read.
struct GemmScales {
  double alpha = 1;
  double beta = 0;
};

/// For batches of float matrices that are not empty. `out` is row-major; `a` and `b` are, or their
/// transposes. `out` has their dtype, or has it widened.
void cublas_multiply(Queue& queue, const Tensor& a, const Tensor& b, GemmScales scales,
                     const Tensor& out);

/// `out = a @ b + bias` in one kernel, for a batch of one that `cublas_multiply` could take. False,
/// with nothing done, where cublasLt has no such kernel.
[[nodiscard]] bool cublas_multiply_add(Queue& queue, const Tensor& a, const Tensor& b,
                                       const Tensor& bias, const Tensor& out);

/// `cublas_multiply` for any layouts and any number of batch dimensions.
void multiply_floats(Queue& queue, const Tensor& a, const Tensor& b, GemmScales scales,
                     const Tensor& out);

/// Lends the device's handle to `body`, for routines other than products.
void with_cublas(Queue& queue, FunctionRef<void(cublasContext*)> body);

}  // namespace ember::detail::cuda
