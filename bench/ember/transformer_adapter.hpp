#pragma once

// Ember's side of the transformer workloads.

#include "adapter.hpp"

namespace bench {

inline Tensor look_up(const Tensor& ids, const Tensor& table) { return embedding(ids, table); }

inline Tensor normalize_rows(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return layer_norm(x, weight.shape(), {.weight = weight, .bias = bias});
}

inline Tensor gelu_by_tanh(const Tensor& x) {
  return gelu(x, {.approximate = ember::GeluForm::tanh});
}

inline Tensor causal_attention(const Tensor& query, const Tensor& key, const Tensor& value) {
  return scaled_dot_product_attention(query, key, value, {.is_causal = true});
}

}  // namespace bench
