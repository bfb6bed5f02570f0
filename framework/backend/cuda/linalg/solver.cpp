#include "framework/backend/cuda/linalg/solver.hpp"

#include "framework/backend/cuda/runtime/graph.hpp"
#include "framework/core/fail.hpp"

namespace ember::detail::cuda {

void check_routine(cusolverStatus_t status, const char* routine) {
  if (status != CUSOLVER_STATUS_SUCCESS)
    fail("cuSOLVER: {} failed with status {}", routine, static_cast<int>(status));
}

void check_routine(cublasStatus_t status, const char* routine) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail("cuBLAS: {} failed: {}", routine, EMBER_IMPORTED(cublas, cublasGetStatusString)(status));
}

Cusolver::Cusolver(const Queue& /*queue*/) {
  EMBER_CUSOLVER(cusolverDnCreate, &handle);
  EMBER_CUSOLVER(cusolverDnCreateParams, &parameters);
  EMBER_CUSOLVER(cusolverDnCreateGesvdjInfo, &jacobi_parameters);
}

void Cusolver::set_stream(cudaStream_t stream) const {
  EMBER_CUSOLVER(cusolverDnSetStream, handle, stream);
}

void refuse_graph_of_solver(const Queue& queue) {
  if (is_capturing(queue.device())) fail("a kernel calls cuSOLVER");
}

Tensor addresses_of(const Tensor& matrices) {
  Tensor addresses = Tensor::empty({matrices.size(0)}, DType::int64, matrices.device());
  backend_for(matrices).arange(reinterpret_cast<std::int64_t>(matrices.address()),
                               matrices.stride(0) * size_of(matrices.dtype()), addresses);
  return addresses;
}

}  // namespace ember::detail::cuda
