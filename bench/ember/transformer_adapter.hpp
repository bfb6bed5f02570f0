#pragma once

// Ember's side of the transformer workloads.

#include <memory>

#include "adapter.hpp"

namespace bench {

inline Tensor look_up(const Tensor& ids, const Tensor& table) { return embedding(ids, table); }

inline Tensor normalize_rows(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return layer_norm(x, weight.shape(), {.weight = weight, .bias = bias});
}

inline Tensor normalize_by_rms(const Tensor& x, const Tensor& weight) {
  return rms_norm(x, weight.shape(), {.weight = weight, .eps = 1e-5});
}

inline Tensor gelu_by_tanh(const Tensor& x) {
  return gelu(x, {.approximate = ember::GeluForm::tanh});
}

inline Tensor causal_attention(const Tensor& query, const Tensor& key, const Tensor& value) {
  return scaled_dot_product_attention(query, key, value, {.is_causal = true});
}

inline Tensor grouped_attention(const Tensor& query, const Tensor& key, const Tensor& value) {
  return scaled_dot_product_attention(query, key, value, {.enable_gqa = true});
}

/// A linear layer without a bias, as a function.
inline auto eight_bit_linear(const Tensor& weight) {
  ember::nn::Linear layer(0, 0, {.bias = false});
  layer.weight = weight;
  const auto quantized =
      std::make_shared<ember::nn::QuantizedLinear>(ember::nn::QuantizedLinear::from_float(layer));
  return [=](const Tensor& x) { return (*quantized)(x); };
}

}  // namespace bench
