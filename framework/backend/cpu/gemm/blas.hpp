#pragma once

#include "framework/backend/cpu/gemm/gemm.hpp"

namespace ember::detail::cpu {

/// Has OpenBLAS compute a product on the calling thread; see gemm_kernels.hpp for what it takes.
/// Returns false and does nothing if the strides do not suit, or no safe OpenBLAS can be had.
template <class T>
[[nodiscard]] bool multiply_by_blas(const Product<T>& product);

}  // namespace ember::detail::cpu
