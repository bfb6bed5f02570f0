// The layouts and dtypes of matrix products. The arithmetic on floats is cuBLAS's.

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/gemm/cublas.hpp"
#include "framework/backend/cuda/runtime/launch.cuh"
#include "framework/backend/cuda/vector/offset_calculator.cuh"

namespace ember::detail::cuda {
namespace {

/// [..., rows, columns] as [batch, rows, columns].
Shape batched(const Tensor& tensor) {
  return {tensor.shape().slice(0, tensor.dim() - 2).numel(), tensor.size(-2), tensor.size(-1)};
}

bool suits_cublas(const Tensor& matrices) {
  return is_row_major(matrices) || is_row_major(matrices.transpose(1, 2));
}

/// A batch that cuBLAS can read. A matrix that is repeated needs packing only once.
Tensor readable(const Tensor& tensor) {
  Tensor matrices = reshaped(tensor, batched(tensor));
  if (suits_cublas(matrices)) return matrices;
  const Tensor distinct = matrices.stride(0) == 0 ? matrices.narrow(0, 0, 1) : matrices;
  return copied(distinct).expand(matrices.shape());
}

/// In 64 bits. The conversion afterwards wraps as narrower arithmetic would have.
void multiply_integers(Queue& queue, const Tensor& a, const Tensor& b, const Tensor& bias,
                       const Tensor& out) {
  const Tensor wide_a = contiguous(a, DType::int64);
  const Tensor wide_b = contiguous(b, DType::int64);
  const Tensor wide_out = out.empty_like(DType::int64);
  bias.defined() ? copy_into(bias, wide_out) : fill(wide_out, 0);
  const auto* const left = wide_a.data<const std::uint64_t>();
  const auto* const right = wide_b.data<const std::uint64_t>();
  auto* const sums = wide_out.data<std::uint64_t>();
  const FastDivmod m(out.size(-2));
  const FastDivmod n(out.size(-1));
  const std::int64_t k = a.size(-1);
  for_each(queue, out.numel(), [=] __device__(std::int64_t i) {
    const auto [row, column] = n.divide(i);
    const std::int64_t first = m.divide(row).quotient * k;
    std::uint64_t sum = sums[i];
    for (std::int64_t p = 0; p < k; ++p)
      sum += left[row * k + p] * right[(first + p) * n.value() + column];
    sums[i] = sum;
  });
  copy_into(wide_out, out);
}

/// False where the bias cannot be an epilogue: that runs along the rows of a single result. A
/// product with one column or one term is better off with cuBLAS's kernels for vectors.
bool multiply_with_epilogue(Queue& queue, const Tensor& a, const Tensor& b, const Tensor& bias,
                            const Tensor& out) {
  if (batched(out)[0] != 1 || out.size(-1) == 1 || a.size(-1) == 1) return false;
  const Tensor result = reshaped(out, batched(out));  // a view, since only extents of 1 change
  return is_row_major(result) && cublas_multiply_add(queue, readable(a), readable(b), bias, result);
}

}  // namespace

void multiply_floats(Queue& queue, const Tensor& a, const Tensor& b, GemmScales scales,
                     const Tensor& out) {
  const auto layout = out.layout().reshape(batched(out));
  if (!layout || !suits_cublas(out.view(*layout))) {
    const Tensor whole = scales.beta == 0 ? out.empty_like(out.dtype()) : copied(out);
    multiply_floats(queue, a, b, scales, whole);
    return copy_into(whole, out);
  }
  const Tensor result = out.view(*layout);
  if (is_row_major(result)) return cublas_multiply(queue, readable(a), readable(b), scales, result);
  cublas_multiply(queue, readable(b).transpose(1, 2), readable(a).transpose(1, 2), scales,
                  result.transpose(1, 2));
}

void CudaBackend::matmul(const Tensor& a, const Tensor& b, const Tensor& bias, const Tensor& out) {
  if (out.numel() == 0) return;
  if (a.size(-1) == 0) return bias.defined() ? copy(bias, out) : fill(out, 0);
  if (!is_floating(out.dtype())) return multiply_integers(queue_, a, b, bias, out);
  if (bias.defined()) {
    if (multiply_with_epilogue(queue_, a, b, bias, out)) return;
    copy(bias, out);
  }
  multiply_floats(queue_, a, b, {.beta = bias.defined() ? 1.0 : 0.0}, out);
}

}  // namespace ember::detail::cuda
