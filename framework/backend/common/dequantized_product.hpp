#pragma once

#include "framework/backend/backend.hpp"

namespace ember::detail {

/// `Backend::quantized_linear` for many rows, which repay the cost of dequantizing: about
/// `block_elements` of the weights at a time, each block followed by a `matmul`.
void multiply_dequantized(const Tensor& input, const QuantizedMatrix& weight, const Tensor& bias,
                          const Tensor& out, std::int64_t block_elements);

}  // namespace ember::detail
