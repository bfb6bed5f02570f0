#include "framework/backend/cuda/gemm/cublas.hpp"

#include <cublas_v2.h>

#include "framework/backend/cuda/runtime/vendor.hpp"
#include "framework/backend/gpu_settings.hpp"
#include "framework/core/fail.hpp"

#define EMBER_CUBLAS(function, ...) check(EMBER_IMPORTED(cublas, function)(__VA_ARGS__), #function)

namespace ember::detail::cuda {
namespace {

void check(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail("cuBLAS: {} failed: {}", call, EMBER_IMPORTED(cublas, cublasGetStatusString)(status));
}

struct Cublas {
  explicit Cublas(const Queue& /*queue*/) {
    EMBER_CUBLAS(cublasCreate, &handle);
    // Otherwise partial sums of 16-bit floats may be rounded to 16 bits.
    EMBER_CUBLAS(cublasSetMathMode, handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
  }
  void set_stream(cudaStream_t stream) const { EMBER_CUBLAS(cublasSetStream, handle, stream); }

  cublasHandle_t handle = nullptr;
};

/// Matrices as cuBLAS sees them. It is column-major, so a row-major matrix is its transpose.
struct Operand {
  explicit Operand(const Tensor& matrices)
      : operation(is_row_major(matrices) ? CUBLAS_OP_N : CUBLAS_OP_T) {
    const Tensor stored = operation == CUBLAS_OP_N ? matrices : matrices.transpose(1, 2);
    // The stride of a single row means nothing, but cuBLAS checks it all the same.
    leading = stored.size(1) == 1 ? stored.size(2) : stored.stride(1);
  }

  cublasOperation_t operation;
  std::int64_t leading;
};

cublasComputeType_t compute_type(DType dtype) {
  if (dtype == DType::float64) return CUBLAS_COMPUTE_64F;
  return dtype == DType::float32 && allow_tf32() ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                 : CUBLAS_COMPUTE_32F;
}

}  // namespace

bool is_row_major(const Tensor& matrices) {
  return (matrices.size(2) == 1 || matrices.stride(2) == 1) &&
         (matrices.size(1) == 1 || matrices.stride(1) >= matrices.size(2));
}

// The transpose of the result is that of `b` times that of `a`.
void cublas_multiply(Queue& queue, const Tensor& a, const Tensor& b, GemmScales scales,
                     const Tensor& out) {
  const Operand left(b);
  const Operand right(a);
  const Operand result(out);
  const cudaDataType type = data_type(a.dtype());
  const cudaDataType out_type = data_type(out.dtype());
  const ScalingFactor alpha(scales.alpha, out.dtype());
  const ScalingFactor beta(scales.beta, out.dtype());
  const LockedHandle<Cublas> cublas(queue);
  if (out.size(0) == 1) {
    EMBER_CUBLAS(cublasGemmEx_64, cublas->handle, left.operation, right.operation, out.size(2),
                 out.size(1), a.size(2), alpha.get(), b.bytes(), type, left.leading, a.bytes(),
                 type, right.leading, beta.get(), out.bytes(), out_type, result.leading,
                 compute_type(a.dtype()), CUBLAS_GEMM_DEFAULT);
  } else {
    EMBER_CUBLAS(cublasGemmStridedBatchedEx_64, cublas->handle, left.operation, right.operation,
                 out.size(2), out.size(1), a.size(2), alpha.get(), b.bytes(), type, left.leading,
                 b.stride(0), a.bytes(), type, right.leading, a.stride(0), beta.get(), out.bytes(),
                 out_type, result.leading, out.stride(0), out.size(0), compute_type(a.dtype()),
                 CUBLAS_GEMM_DEFAULT);
  }
}

}  // namespace ember::detail::cuda
