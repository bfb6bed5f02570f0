#pragma once

// libtorch's side of the convolution workloads.

#include <cstdint>

#include "adapter.hpp"

namespace bench {

/// Unlike `contiguous`, `to` also marks a tensor of one channel as being in this format.
inline Tensor channels_last(const Tensor& images) {
  return images.to(at::MemoryFormat::ChannelsLast);
}

inline Tensor padded_conv(const Tensor& x, const Tensor& weight, const Tensor& bias,
                          std::int64_t groups, std::int64_t stride = 1) {
  return torch::conv2d(x, weight, bias, stride, weight.size(-1) / 2, /*dilation=*/1, groups);
}

inline Tensor normalize_channels(const Tensor& x, const Tensor& mean, const Tensor& variance,
                                 const Tensor& weight, const Tensor& bias) {
  return torch::batch_norm(x, weight, bias, mean, variance, /*training=*/false, /*momentum=*/0.1,
                           /*eps=*/1e-5, /*cudnn_enabled=*/true);
}

/// In training, where it also moves the running statistics.
inline Tensor normalize_batch(const Tensor& x, const Tensor& mean, const Tensor& variance,
                              const Tensor& weight, const Tensor& bias) {
  return torch::batch_norm(x, weight, bias, mean, variance, /*training=*/true, /*momentum=*/0.1,
                           /*eps=*/1e-5, /*cudnn_enabled=*/true);
}

// Each of these works in place.

inline Tensor rectified(Tensor x) { return torch::relu_(x); }
inline Tensor rectified_to_6(Tensor x) { return torch::relu6_(x); }

}  // namespace bench
