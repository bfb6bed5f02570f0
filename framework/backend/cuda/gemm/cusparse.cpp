// Products with a sparse matrix. cuSPARSE gets the cases that it is known to do correctly and
// deterministically; the others go to `gather_reduce` and `gather_dot`.

#include <cusparse.h>

#include <algorithm>

#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/runtime/vendor.hpp"
#include "framework/core/fail.hpp"

#define EMBER_CUSPARSE(function, ...) \
  check(EMBER_IMPORTED(cusparse, function)(__VA_ARGS__), #function)

namespace ember::detail::cuda {
namespace {

constexpr cusparseOperation_t as_is = CUSPARSE_OPERATION_NON_TRANSPOSE;

void check(cusparseStatus_t status, const char* call) {
  if (status == CUSPARSE_STATUS_SUCCESS) return;
  fail("cuSPARSE: {} failed: {}", call, EMBER_IMPORTED(cusparse, cusparseGetErrorString)(status));
}

struct Cusparse {
  explicit Cusparse(const Queue& /*queue*/) { EMBER_CUSPARSE(cusparseCreate, &handle); }
  void set_stream(cudaStream_t stream) const { EMBER_CUSPARSE(cusparseSetStream, handle, stream); }

  cusparseHandle_t handle = nullptr;
};

using Dense = Owned<cusparseDnMatDescr_t, cusparseStatus_t, cusparseConstDnMatDescr_t>;
using Sparse = Owned<cusparseSpMatDescr_t, cusparseStatus_t, cusparseConstSpMatDescr_t>;

Dense dense(const Tensor& matrix) {
  cusparseDnMatDescr_t made = nullptr;
  EMBER_CUSPARSE(cusparseCreateDnMat, &made, matrix.size(0), matrix.size(1), matrix.size(1),
                 matrix.bytes(), data_type(matrix.dtype()), CUSPARSE_ORDER_ROW);
  return {made, EMBER_IMPORTED(cusparse, cusparseDestroyDnMat)};
}

Sparse coo(const Shape& shape, const Tensor& rows, const Tensor& columns, const Tensor& values) {
  cusparseSpMatDescr_t made = nullptr;
  EMBER_CUSPARSE(cusparseCreateCoo, &made, shape[0], shape[1], values.numel(), rows.bytes(),
                 columns.bytes(), values.bytes(), CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO,
                 data_type(values.dtype()));
  return {made, EMBER_IMPORTED(cusparse, cusparseDestroySpMat)};
}

Sparse csr(const Shape& shape, const Tensor& starts, const Tensor& columns, const Tensor& values) {
  cusparseSpMatDescr_t made = nullptr;
  EMBER_CUSPARSE(cusparseCreateCsr, &made, shape[0], shape[1], values.numel(), starts.bytes(),
                 columns.bytes(), values.bytes(), CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I,
                 CUSPARSE_INDEX_BASE_ZERO, data_type(values.dtype()));
  return {made, EMBER_IMPORTED(cusparse, cusparseDestroySpMat)};
}

/// cuSPARSE needs non-empty tensors and 32-bit indices, and in CUDA 13.0 is inaccurate with 16-bit
/// floats.
bool suits_cusparse(const Tensor& x, const Tensor& y, const Tensor& out) {
  const auto [fewest, most] = std::minmax({x.numel(), y.numel(), out.numel()});
  return out.dtype() == widened(out.dtype()) && fewest > 0 && most < INT32_MAX &&
         is_aligned_contiguous(out);
}

}  // namespace

void CudaBackend::sparse_matmul(const Tensor& indices, const Tensor& values, const Tensor& b,
                                const Tensor& out) {
  if (!suits_cusparse(values, b, out)) return Backend::sparse_matmul(indices, values, b, out);
  // No CSR algorithm is deterministic in CUDA 13.0.
  constexpr cusparseSpMMAlg_t algorithm = CUSPARSE_SPMM_COO_ALG2;
  const Tensor rows = converted(indices.select(0, 0), DType::int32);
  const Tensor columns = converted(indices.select(0, 1), DType::int32);
  const Tensor aligned_values = aligned_contiguous(values);
  const Tensor aligned_b = aligned_contiguous(b);
  const Sparse left = coo({out.size(0), b.size(0)}, rows, columns, aligned_values);
  const Dense right = dense(aligned_b);
  const Dense result = dense(out);
  const cudaDataType type = data_type(out.dtype());
  const ScalingFactor alpha(1, out.dtype());
  const ScalingFactor beta(0, out.dtype());
  fill(out, 0);  // cuSPARSE does not promise to leave it unread, and 0 times NaN is NaN

  const LockedHandle<Cusparse> cusparse(queue_);
  std::size_t bytes = 0;
  EMBER_CUSPARSE(cusparseSpMM_bufferSize, cusparse->handle, as_is, as_is, alpha.get(), left.get(),
                 right.get(), beta.get(), result.get(), type, algorithm, &bytes);
  EMBER_CUSPARSE(cusparseSpMM, cusparse->handle, as_is, as_is, alpha.get(), left.get(), right.get(),
                 beta.get(), result.get(), type, algorithm, workspace(bytes, out.device()).bytes());
}

void CudaBackend::sampled_matmul(const Tensor& indices, const Tensor& a, const Tensor& b,
                                 const Tensor& out) {
  if (!suits_cusparse(a, b, out)) return Backend::sampled_matmul(indices, a, b, out);
  constexpr cusparseSDDMMAlg_t algorithm = CUSPARSE_SDDMM_ALG_DEFAULT;
  constexpr cusparseOperation_t transposed = CUSPARSE_OPERATION_TRANSPOSE;
  const Tensor rows = iota_tensor(a.size(0) + 1, out.device());
  const Tensor wide_starts = rows.empty_like(DType::int64);
  count_below(indices.select(0, 0), rows, false, wide_starts);
  const Tensor starts = converted(wide_starts, DType::int32);
  const Tensor columns = converted(indices.select(0, 1), DType::int32);
  const Tensor aligned_a = aligned_contiguous(a);
  const Tensor aligned_b = aligned_contiguous(b);
  const Dense left = dense(aligned_a);
  const Dense right = dense(aligned_b);
  const Sparse result = csr({a.size(0), b.size(0)}, starts, columns, out);
  const cudaDataType type = data_type(out.dtype());
  const ScalingFactor alpha(1, out.dtype());
  const ScalingFactor beta(0, out.dtype());
  fill(out, 0);

  const LockedHandle<Cusparse> cusparse(queue_);
  std::size_t bytes = 0;
  EMBER_CUSPARSE(cusparseSDDMM_bufferSize, cusparse->handle, as_is, transposed, alpha.get(),
                 left.get(), right.get(), beta.get(), result.get(), type, algorithm, &bytes);
  EMBER_CUSPARSE(cusparseSDDMM, cusparse->handle, as_is, transposed, alpha.get(), left.get(),
                 right.get(), beta.get(), result.get(), type, algorithm,
                 workspace(bytes, out.device()).bytes());
}

}  // namespace ember::detail::cuda
