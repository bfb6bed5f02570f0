#pragma once

#include "framework/backend/cuda/runtime/queue.hpp"
#include "framework/backend/plans/convolution.hpp"

namespace ember::detail::cuda {

/// `Backend::convolve`, in slices of the batch of at most `max_elements`, since cuDNN counts in 32
/// bits.
void convolve_in_slices(Queue& queue, const Convolution& plan, Convolution::Unknown unknown,
                        const ConvolutionTensors& tensors, std::int64_t max_elements);

}  // namespace ember::detail::cuda
