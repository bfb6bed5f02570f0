#pragma once

// The vector code that moves matrices between tensors and the tiles that products read. In a
// convolution their rows are many, and often shorter than a vector.

#include <cstdint>

#include "framework/backend/cpu/gemm/gemm.hpp"
#include "framework/core/dtype.hpp"

namespace ember::detail::cpu {

template <class From, class To>
using CopyKernel = void (*)(Matrix<const From> from, Matrix<To> to, std::int64_t rows,
                            std::int64_t columns);

template <class S>
struct CopyKernels {
  CopyKernel<S, S> copy;
  CopyKernel<S, S> transpose;  ///< the extents are those of `from`, and both column strides 1
  CopyKernel<S, Widened<S>> widen;
  CopyKernel<Widened<S>, S> narrow;
  CopyKernel<Widened<S>, Widened<S>> add;  ///< `from` has a column stride of 1
};

/// The kernels for the target in use.
template <class S>
[[nodiscard]] CopyKernels<S> copy_kernels();

}  // namespace ember::detail::cpu
