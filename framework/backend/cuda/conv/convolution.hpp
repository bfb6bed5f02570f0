#pragma once

#include "framework/backend/convolution.hpp"
#include "framework/backend/cuda/queue.hpp"

namespace ember::detail::cuda {

/// `Backend::convolve`, which gives cuDNN as many images at once as have `most_elements`.
void convolve_in_slices(Queue& queue, const Convolution& plan, Convolution::Unknown unknown,
                        const ConvolutionTensors& tensors, std::int64_t most_elements);

}  // namespace ember::detail::cuda
