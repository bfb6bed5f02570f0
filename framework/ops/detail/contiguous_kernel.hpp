#pragma once

#include "framework/backend/common/tensor_ops.hpp"

namespace ember::detail {

/// Calls `kernel(input, out)`, which takes only contiguous tensors of the dtype `work`, through
/// copies where they are not.
template <class Kernel>
void run_contiguous(DType work, const Tensor& input, const Tensor& out, Kernel kernel) {
  const bool is_direct = out.dtype() == work && out.is_contiguous();
  const Tensor target = is_direct ? out : out.empty_like(work);
  kernel(contiguous(input, work), target);
  if (!is_direct) copy_into(target, out);
}

}  // namespace ember::detail
