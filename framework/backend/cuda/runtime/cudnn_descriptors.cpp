#include "framework/backend/cuda/runtime/cudnn_descriptors.hpp"

#include <array>

#include "framework/core/fail.hpp"

namespace ember::detail::cuda {

void check(cudnnStatus_t status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> details = {};
  EMBER_IMPORTED(cudnn, cudnnGetLastErrorString)(details.data(), details.size());
  fail("cuDNN: {} failed: {} {}", call, EMBER_IMPORTED(cudnn, cudnnGetErrorString)(status),
       details.data());
}

Cudnn::Cudnn(const Queue& /*queue*/) { EMBER_CUDNN(cudnnCreate, &handle); }

void Cudnn::set_stream(cudaStream_t stream) const { EMBER_CUDNN(cudnnSetStream, handle, stream); }

cudnnDataType_t cudnn_type(DType dtype) {
  switch (dtype) {
    case DType::float16: return CUDNN_DATA_HALF;
    case DType::bfloat16: return CUDNN_DATA_BFLOAT16;
    case DType::float32: return CUDNN_DATA_FLOAT;
    case DType::float64: return CUDNN_DATA_DOUBLE;
    default: refuse_dtype("cuDNN", dtype);
  }
}

std::vector<int> as_ints(const Shape& numbers) {
  std::vector<int> ints;
  for (const std::int64_t number : numbers) {
    if (number > cudnn_limit)
      fail("cuDNN takes no extent, stride or padding above {}, but got {}", cudnn_limit, numbers);
    ints.push_back(static_cast<int>(number));
  }
  return ints;
}

Shape packed_strides(const Shape& shape) {
  Shape strides = shape;
  for (int dim = 0; dim < shape.size(); ++dim)
    strides[dim] = shape.slice(dim + 1, shape.size()).numel();
  return strides;
}

CudnnOwned<cudnnTensorDescriptor_t> describe_tensor(const Shape& shape, DType dtype) {
  if (shape.numel() > cudnn_limit)
    fail("cuDNN takes at most {} elements at once, but got shape {}", cudnn_limit, shape);
  auto made = create(EMBER_IMPORTED(cudnn, cudnnCreateTensorDescriptor),
                     EMBER_IMPORTED(cudnn, cudnnDestroyTensorDescriptor));
  EMBER_CUDNN(cudnnSetTensorNdDescriptor, made.get(), cudnn_type(dtype), shape.size(),
              as_ints(shape).data(), as_ints(packed_strides(shape)).data());
  return made;
}

Shape numbers_of(std::span<const WindowAxis> axes, std::int64_t WindowAxis::* number, Shape front) {
  for (const WindowAxis& axis : axes) front.push_back(axis.*number);
  return front;
}

std::span<const WindowAxis> cudnn_axes(std::span<const WindowAxis> axes) {
  return axes.last(axes[0] == WindowAxis{} ? 2 : 3);
}

}  // namespace ember::detail::cuda
