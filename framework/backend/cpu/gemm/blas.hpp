#pragma once

#include <string>

#include "framework/backend/cpu/gemm/gemm.hpp"
#include "framework/core/function_ref.hpp"

namespace ember::detail::cpu {

/// Has OpenBLAS compute a product on the calling thread; see gemm_kernels.hpp for what it takes.
/// Returns false and does nothing if the strides do not suit, or no safe OpenBLAS can be had.
template <class T>
[[nodiscard]] bool multiply_by_blas(const Product<T>& product);

/// Calls `body`, whose calls into OpenBLAS stay on this thread. It must start no `parallel_for`.
/// Throws if no safe OpenBLAS can be had.
void run_lapack(FunctionRef<void()> body);

/// For such a body: the address of a symbol such as "dpotrf_". Throws if it is missing.
[[nodiscard]] void* find_lapack_routine(const std::string& name);

}  // namespace ember::detail::cpu
