#pragma once

// What the cudnn_*.cpp files share.

#include <cudnn.h>

#include <span>
#include <vector>

#include "framework/backend/cuda/runtime/cudnn.hpp"
#include "framework/backend/cuda/runtime/vendor.hpp"

#define EMBER_CUDNN(function, ...) check(EMBER_IMPORTED(cudnn, function)(__VA_ARGS__), #function)

namespace ember::detail::cuda {

void check(cudnnStatus_t status, const char* call);

struct Cudnn {
  explicit Cudnn(const Queue& queue);
  void set_stream(cudaStream_t stream) const;

  cudnnHandle_t handle = nullptr;
};

template <class Descriptor>
using CudnnOwned = Owned<Descriptor, cudnnStatus_t>;

template <class Descriptor>
[[nodiscard]] CudnnOwned<Descriptor> create(cudnnStatus_t (*make)(Descriptor*),
                                            cudnnStatus_t (*destroy)(Descriptor)) {
  Descriptor made = nullptr;
  check(make(&made), "creating a descriptor");
  return {made, destroy};
}

[[nodiscard]] cudnnDataType_t cudnn_type(DType dtype);

/// Refuses a number beyond `cudnn_limit`.
[[nodiscard]] std::vector<int> as_ints(const Shape& numbers);

[[nodiscard]] Shape packed_strides(const Shape& shape);

/// Of a contiguous tensor. cuDNN's kernels take 4 or 5 dimensions.
[[nodiscard]] CudnnOwned<cudnnTensorDescriptor_t> describe_tensor(const Shape& shape, DType dtype);

/// `front`, followed by one number of each axis.
[[nodiscard]] Shape numbers_of(std::span<const WindowAxis> axes, std::int64_t WindowAxis::* number,
                               Shape front = {});

/// The last two axes, or all three if the first is there.
[[nodiscard]] std::span<const WindowAxis> cudnn_axes(std::span<const WindowAxis> axes);

}  // namespace ember::detail::cuda
