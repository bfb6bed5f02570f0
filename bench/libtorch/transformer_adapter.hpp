#pragma once

// libtorch's side of the transformer workloads.

#include <functional>
#include <stdexcept>

#include "adapter.hpp"

namespace bench {

inline Tensor look_up(const Tensor& ids, const Tensor& table) {
  return torch::embedding(table, ids);
}

inline Tensor normalize_rows(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return torch::layer_norm(x, weight.sizes(), weight, bias);
}

inline Tensor normalize_by_rms(const Tensor& x, const Tensor& weight) {
  return torch::rms_norm(x, weight.sizes(), weight, 1e-5);
}

inline Tensor gelu_by_tanh(const Tensor& x) { return torch::gelu(x, "tanh"); }

inline Tensor causal_attention(const Tensor& query, const Tensor& key, const Tensor& value) {
  return torch::scaled_dot_product_attention(query, key, value, /*attn_mask=*/{}, /*dropout_p=*/0,
                                             /*is_causal=*/true);
}

inline Tensor grouped_attention(const Tensor& query, const Tensor& key, const Tensor& value) {
  return torch::scaled_dot_product_attention(query, key, value, /*attn_mask=*/{}, /*dropout_p=*/0,
                                             /*is_causal=*/false, /*scale=*/{},
                                             /*enable_gqa=*/true);
}

inline std::function<Tensor(const Tensor&)> eight_bit_linear(const Tensor& /*weight*/) {
  throw std::runtime_error("libtorch's side has no 8-bit weights");
}

}  // namespace bench
