#pragma once

// What factorisations and linear systems share: cuSOLVER's handle, and the way to call it and
// cuBLAS on batches.

#include <cusolverDn.h>

#include <concepts>
#include <tuple>

#include "framework/backend/cuda/gemm/cublas.hpp"
#include "framework/backend/cuda/runtime/vendor.hpp"

/// Calls the routine's version for `T`, which is float or double.
#define EMBER_FOR_FLOATS(library, prefix, routine, ...)                                    \
  check_routine(std::get<std::same_as<T, double> ? 1 : 0>(                                 \
                    std::tuple(EMBER_IMPORTED(library, prefix##S##routine),                \
                               EMBER_IMPORTED(library, prefix##D##routine)))(__VA_ARGS__), \
                #routine)
#define EMBER_SOLVER(routine, ...) EMBER_FOR_FLOATS(cusolver, cusolverDn, routine, __VA_ARGS__)
#define EMBER_BLAS(routine, ...) EMBER_FOR_FLOATS(cublas, cublas, routine, __VA_ARGS__)

/// Calls a function of cuSOLVER that has one version.
#define EMBER_CUSOLVER(function, ...) \
  check_routine(EMBER_IMPORTED(cusolver, function)(__VA_ARGS__), #function)

namespace ember::detail::cuda {

void check_routine(cusolverStatus_t status, const char* routine);
void check_routine(cublasStatus_t status, const char* routine);

/// The state of a `LockedHandle`.
struct Cusolver {
  explicit Cusolver(const Queue& queue);
  void set_stream(cudaStream_t stream) const;

  cusolverDnHandle_t handle = nullptr;
  cusolverDnParams_t parameters = nullptr;
  gesvdjInfo_t jacobi_parameters = nullptr;
};

/// Throws while a graph is being captured: cuSOLVER may wait for the GPU, or allocate.
void refuse_graph_of_solver(const Queue& queue);

/// Calls `body(part)` for parts of a batch that the batched routines can take. `part(tensor)` is
/// that part of a tensor, or undefined if the tensor is.
template <class Body>
void for_parts_of_batch(const Tensor& largest, std::int64_t most_items, const Body& body) {
  const std::int64_t batch = largest.size(0);
  const std::int64_t step = std::min(most_items, INT32_MAX / (largest.numel() / batch));
  for (std::int64_t first = 0; first < batch; first += step) {
    body([&](const Tensor& tensor) {
      return tensor.defined() ? tensor.narrow(0, first, std::min(step, batch - first)) : tensor;
    });
  }
}

/// The batched routines give each matrix about one block of threads, which large ones outgrow.
[[nodiscard]] inline bool suits_batched_routine(const Tensor& matrices) {
  return matrices.size(0) > 1 && matrices.size(1) <= 64 * matrices.size(0) &&
         matrices.size(1) <= 512;
}

[[nodiscard]] inline int extent_of(const Tensor& tensor, int dim) {
  return static_cast<int>(tensor.size(dim));
}

/// Where an item of a batch starts. Null for an undefined tensor.
template <class T>
[[nodiscard]] T* item_of(const Tensor& tensor, std::int64_t item) {
  return tensor.defined() ? tensor.data<T>() + item * tensor.stride(0) : nullptr;
}

/// The address of each matrix, on the device, as the batched routines take them.
[[nodiscard]] Tensor addresses_of(const Tensor& matrices);

}  // namespace ember::detail::cuda
