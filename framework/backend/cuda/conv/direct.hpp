#pragma once

#include "framework/backend/cuda/runtime/queue.hpp"
#include "framework/backend/plans/convolution.hpp"

namespace ember::detail::cuda {

/// Any convolution of contiguous tensors that are not empty, without its bias. It is slow.
void convolve_directly(Queue& queue, const Convolution& plan, Convolution::Unknown unknown,
                       const ConvolutionTensors& tensors);

}  // namespace ember::detail::cuda
