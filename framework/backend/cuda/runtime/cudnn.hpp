#pragma once

// The calls into cuDNN. Their tensors are contiguous and 16-byte aligned, and not empty.

#include <cstdint>

#include "framework/backend/cuda/runtime/queue.hpp"
#include "framework/backend/plans/convolution.hpp"
#include "framework/backend/plans/normalization.hpp"
#include "framework/backend/plans/pooling.hpp"

namespace ember::detail::cuda {

/// The most elements in a tensor, and the largest number in a descriptor.
inline constexpr std::int64_t cudnn_limit = INT32_MAX;

struct CudnnConvolution {
  /// Each axis has as many windows as fit between two paddings of `padding`.
  Convolution plan;
  Convolution::Unknown unknown;
  bool tf32;
  bool adds;  ///< to what the unknown tensor holds
};

/// Leaves out the bias. Returns false, having done nothing, if no algorithm is deterministic.
[[nodiscard]] bool cudnn_convolve(Queue& queue, const CudnnConvolution& call,
                                  const ConvolutionTensors& tensors);

/// Whether cuDNN has such windows, and takes these tensors at their two sides.
[[nodiscard]] bool cudnn_can_pool(const Pooling& plan, const Tensor& whole, const Tensor& pooled);
void cudnn_pool(Queue& queue, const Pooling& plan, const Tensor& input, const Tensor& out);
/// Of a sum or a mean.
void cudnn_pool_backward(Queue& queue, const Pooling& plan, const Tensor& gradient,
                         const Tensor& out);

/// Whether cuDNN has these gradients of a batch normalisation.
[[nodiscard]] bool cudnn_can_normalize(const Normalization& plan,
                                       const NormalizationGradients& gradients);
void cudnn_normalize_backward(Queue& queue, const Normalization& plan,
                              const NormalizationGradients& gradients);

}  // namespace ember::detail::cuda
