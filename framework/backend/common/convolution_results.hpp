#pragma once

// What every back end does with the result of a convolution.

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/plans/convolution.hpp"

namespace ember::detail {

/// Copies a result to where it belongs, unless it was computed there.
inline void deliver(const Tensor& result, const Tensor& to) {
  if (!result.shares_storage(to)) copy_into(result, to);
}

/// One number per channel, so that it broadcasts to `result`.
[[nodiscard]] inline Tensor by_channel(Tensor bias, const Tensor& result) {
  while (bias.dim() < result.dim() - 1) bias = bias.unsqueeze(1);
  return bias;
}

/// The result where its sums have no terms.
inline void fill_with_bias(const Tensor& result, const Tensor& bias) {
  bias.defined() ? copy_into(by_channel(bias, result), result) : fill(result, 0);
}

/// If one of the tensors is empty, finds the unknown one and returns true.
[[nodiscard]] inline bool solve_if_empty(Convolution::Unknown unknown,
                                         const ConvolutionTensors& tensors) {
  using enum Convolution::Unknown;
  if (tensors.input.numel() > 0 && tensors.weight.numel() > 0 && tensors.output.numel() > 0)
    return false;
  fill_with_bias(unknown == output  ? tensors.output
                 : unknown == input ? tensors.input
                                    : tensors.weight,
                 tensors.bias);
  return true;
}

}  // namespace ember::detail
