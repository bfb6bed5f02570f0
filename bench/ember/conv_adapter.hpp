#pragma once

// Ember's side of the convolution workloads.

#include <cstdint>
#include <utility>

#include "adapter.hpp"

namespace bench {

/// Ember has one memory format.
inline Tensor channels_last(const Tensor& images) { return images; }

inline Tensor padded_conv(const Tensor& x, const Tensor& weight, const Tensor& bias,
                          std::int64_t groups, std::int64_t stride = 1) {
  return conv2d(x, weight, bias,
                {.stride = stride, .padding = weight.size(-1) / 2, .groups = groups});
}

inline Tensor normalize_channels(const Tensor& x, const Tensor& mean, const Tensor& variance,
                                 const Tensor& weight, const Tensor& bias) {
  return batch_norm(x, mean, variance, {.weight = weight, .bias = bias});
}

/// In training, where it also moves the running statistics.
inline Tensor normalize_batch(const Tensor& x, const Tensor& mean, const Tensor& variance,
                              const Tensor& weight, const Tensor& bias) {
  return batch_norm(x, mean, variance, {.weight = weight, .bias = bias, .training = true});
}

// Each of these takes over the buffer of its argument.

inline Tensor rectified(Tensor x) { return relu(std::move(x)); }
inline Tensor rectified_to_6(Tensor x) { return relu6(std::move(x)); }

}  // namespace bench
