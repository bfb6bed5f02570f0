#include "framework/autograd/accessor.hpp"

#include "framework/autograd/write.hpp"
#include "framework/core/fail.hpp"

namespace ember::detail {

const Tensor& accessible(const Tensor& tensor, int rank, bool writes) {
  if (tensor.dim() != rank)
    fail("accessor: asked for {} dimensions, but the shape is {}", rank, tensor.shape());
  if (writes) check_writable("accessor", tensor);
  return tensor;
}

}  // namespace ember::detail
