#pragma once

// Kernel arguments that travel through device memory.

#include <cuda_runtime_api.h>

#include <span>

#include "framework/backend/cuda/runtime/queue.hpp"
#include "framework/core/tensor/tensor.hpp"

namespace ember::detail::cuda {

/// A copy on the device, for arguments that are too many for a launch. A graph uploads it once.
[[nodiscard]] Tensor argument_table(Queue& queue, std::span<const std::byte> bytes);

/// Null, unless a graph is being captured whose launches each give this argument a new value.
[[nodiscard]] const void* fed_place(const void* argument);

/// An `UpdateRule` or a `RandomState`, which a graph's kernels read from its small buffer. It is
/// recognised by its address, so it must be made from the very object that the back end was given.
template <class T>
class Fed {
 public:
  explicit Fed(const T& argument)
      : value_(argument), place_(static_cast<const T*>(fed_place(&argument))) {}

  [[nodiscard]] __device__ const T& operator*() const {
    return place_ != nullptr ? *place_ : value_;
  }

 private:
  T value_;
  const T* place_;
};

}  // namespace ember::detail::cuda
