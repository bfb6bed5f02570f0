#pragma once

// Ember's side of the convolution workloads.

#include <cstdint>

#include "adapter.hpp"

namespace bench {

/// Ember has one memory format.
inline Tensor channels_last(const Tensor& images) { return images; }

inline Tensor padded_conv(const Tensor& x, const Tensor& weight, const Tensor& bias,
                          std::int64_t groups) {
  return conv2d(x, weight, bias, {.padding = 1, .groups = groups});
}

}  // namespace bench
