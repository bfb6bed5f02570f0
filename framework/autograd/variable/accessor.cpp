#include "framework/autograd/accessor.hpp"

#include "framework/autograd/variable/write.hpp"
#include "framework/core/fail.hpp"

namespace ember::detail {

Storage& accessible_storage(const Tensor& tensor, int rank, bool writes) {
  if (tensor.dim() != rank)
    fail("accessor: asked for {} dimensions, but the shape is {}", rank, tensor.shape());
  if (writes) check_writable("accessor", tensor);
  return tensor.storage();
}

}  // namespace ember::detail
