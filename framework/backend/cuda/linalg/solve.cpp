// Triangular and factorised systems: a batch of small ones in one call, and others one by one.

#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/linalg/solver.hpp"
#include "framework/backend/plans/linalg.hpp"

namespace ember::detail::cuda {
namespace {

/// A grid's limit along y and z, where some batched kernels put the batch.
constexpr std::int64_t most_systems_per_call = 65535;

/// With very many right-hand sides, each system fills the GPU by itself.
bool solves_as_batch(const LinearSystem& system) {
  return suits_batched_routine(system.matrices) && system.solutions.size(2) <= 1 << 16;
}

cublasOperation_t operation_of(const LinearSystem& system) {
  return system.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

template <class T>
void solve_by_triangles(Queue& queue, const LinearSystem& system) {
  const Tensor& a = system.matrices;
  const Tensor& b = system.solutions;
  const int n = extent_of(b, 1);
  const cublasFillMode_t triangle =
      system.kind == LinearSystem::Kind::upper ? CUBLAS_FILL_MODE_UPPER : CUBLAS_FILL_MODE_LOWER;
  const cublasDiagType_t diagonal = system.unit_diagonal ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT;
  const T one = 1;
  with_cublas(queue, [&](cublasHandle_t handle) {
    if (solves_as_batch(system)) {
      EMBER_BLAS(trsmBatched, handle, CUBLAS_SIDE_LEFT, triangle, operation_of(system), diagonal, n,
                 extent_of(b, 2), &one, addresses_of(a).data<const T* const>(), n,
                 addresses_of(b).data<T* const>(), n, extent_of(b, 0));
      return;
    }
    for (std::int64_t i = 0; i < b.size(0); ++i) {
      EMBER_BLAS(trsm, handle, CUBLAS_SIDE_LEFT, triangle, operation_of(system), diagonal, n,
                 extent_of(b, 2), &one, item_of<const T>(a, i), n, item_of<T>(b, i), n);
    }
  });
}

template <class T>
void solve_by_lu(Queue& queue, const LinearSystem& system) {
  const Tensor& a = system.matrices;
  const Tensor& b = system.solutions;
  const int n = extent_of(b, 1);
  if (solves_as_batch(system)) {
    return with_cublas(queue, [&](cublasHandle_t handle) {
      int bad_argument = 0;  // on the host
      EMBER_BLAS(getrsBatched, handle, operation_of(system), n, extent_of(b, 2),
                 addresses_of(a).data<const T* const>(), n, system.pivots.data<const int>(),
                 addresses_of(b).data<T* const>(), n, &bad_argument, extent_of(b, 0));
    });
  }
  const Tensor bad_argument = Tensor::empty({}, DType::int32, b.device());
  const LockedHandle<Cusolver> solver(queue);
  for (std::int64_t i = 0; i < b.size(0); ++i) {
    EMBER_SOLVER(getrs, solver->handle, operation_of(system), n, extent_of(b, 2),
                 item_of<const T>(a, i), n, item_of<const int>(system.pivots, i), item_of<T>(b, i),
                 n, bad_argument.data<int>());
  }
}

template <class T>
void solve_systems(Queue& queue, const LinearSystem& system) {
  system.kind == LinearSystem::Kind::lu ? solve_by_lu<T>(queue, system)
                                        : solve_by_triangles<T>(queue, system);
}

}  // namespace

void CudaBackend::solve(const LinearSystem& system) {
  refuse_graph_of_solver(queue_);
  copy(system.right_sides, system.solutions);
  const bool is_wide = system.solutions.numel() > system.matrices.numel();
  for_parts_of_batch(
      is_wide ? system.solutions : system.matrices, most_systems_per_call, [&](const auto& part) {
        LinearSystem some = system;
        for (Tensor* tensor : {&some.matrices, &some.pivots, &some.solutions})
          *tensor = part(*tensor);
        some.solutions.dtype() == DType::float32 ? solve_systems<float>(queue_, some)
                                                 : solve_systems<double>(queue_, some);
      });
}

}  // namespace ember::detail::cuda
