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
                          std::int64_t groups) {
  return torch::conv2d(x, weight, bias, /*stride=*/1, /*padding=*/1, /*dilation=*/1, groups);
}

}  // namespace bench
