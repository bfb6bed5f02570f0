#pragma once

// The calls into cuDNN. Their tensors are contiguous and 16-byte aligned, and not empty.

#include <cstdint>

#include "framework/backend/cuda/runtime/queue.hpp"
#include "framework/backend/plans/attention.hpp"
#include "framework/backend/plans/convolution.hpp"
#include "framework/backend/plans/normalization.hpp"
#include "framework/backend/plans/pooling.hpp"

namespace ember::detail::cuda {

/// The largest number in a descriptor, and outside the graph API the most elements in a tensor.
inline constexpr std::int64_t cudnn_limit = INT32_MAX;

/// Says that a far slower kernel takes cuDNN's place. With `EMBER_REQUIRE_CUDNN=1` that throws.
void note_fallback(const char* operation, const Tensor& first, const Tensor& second);

/// Leaves out the bias. Returns false, having done nothing, if cuDNN declines.
[[nodiscard]] bool cudnn_convolve(Queue& queue, const Convolution& plan,
                                  Convolution::Unknown unknown, const ConvolutionTensors& tensors);

/// Forward, or with `gradients` backward, for tensors of any layout. Returns false if cuDNN does
/// not take it; the results are then undefined.
[[nodiscard]] bool cudnn_attend(Queue& queue, const Attention& plan,
                                const AttentionGradients* gradients);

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
