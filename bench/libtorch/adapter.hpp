#pragma once

// What the workloads need from libtorch and cannot spell the same way for Ember.

#include <ATen/autocast_mode.h>
#include <torch/torch.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

#include "bench/harness/harness.hpp"

namespace bench {

namespace lib = torch;

using Tensor = torch::Tensor;
using Tensors = std::vector<Tensor>;
using Step = std::function<Tensor(const Tensors&)>;
using Inference = c10::InferenceMode;
using Adagrad = torch::optim::Adagrad;
using Adam = torch::optim::Adam;
using AdamW = torch::optim::AdamW;
using SGD = torch::optim::SGD;

/// In the order of libtorch's numbers for them.
enum class BagMode : std::uint8_t { sum, mean, max };

inline torch::Device chosen_device = torch::kCPU;

template <class T>
Tensor tensor_of(const std::vector<T>& values, const std::vector<std::int64_t>& shape) {
  Tensor result = torch::empty(shape, c10::CppTypeToScalarType<T>::value);
  std::ranges::copy(values, result.data_ptr<T>());
  return result.to(chosen_device);
}

/// Of a sparse tensor, the stored values in the order of their indices.
inline std::vector<float> values_of(const Tensor& tensor) {
  const Tensor packed = (tensor.is_sparse() ? tensor.coalesce().values() : tensor)
                            .detach()
                            .to(torch::kCPU, torch::kFloat32)
                            .contiguous();
  return {packed.data_ptr<float>(), packed.data_ptr<float>() + packed.numel()};
}

inline Tensor on_host(const Tensor& tensor) { return tensor.cpu(); }

inline Tensor trainable(const Tensor& tensor) { return tensor.requires_grad_(); }

inline Tensor in_bfloat16(const Tensor& tensor) { return tensor.to(torch::kBFloat16); }

/// Autocast to bfloat16, until the end of the scope.
struct MixedPrecision {
  MixedPrecision() {
    at::autocast::set_autocast_dtype(chosen_device.type(), torch::kBFloat16);
    at::autocast::set_autocast_enabled(chosen_device.type(), true);
  }
  MixedPrecision(const MixedPrecision&) = delete;
  MixedPrecision& operator=(const MixedPrecision&) = delete;
  ~MixedPrecision() {
    at::autocast::set_autocast_enabled(chosen_device.type(), false);
    at::autocast::clear_cache();
  }
};

inline void clear_grad(const Tensor& tensor) { tensor.mutable_grad().reset(); }

template <class Optimizer>
std::shared_ptr<Optimizer> make_optimizer(const Tensors& parameters, double lr) {
  return std::make_shared<Optimizer>(parameters, lr);
}

inline Tensor cross_entropy(const Tensor& logits, const Tensor& labels) {
  return torch::cross_entropy_loss(logits, labels);
}

/// The table's gradient is sparse, except in max mode, where libtorch has only a dense one.
inline Tensor bag(const Tensor& ids, const Tensor& table, const Tensor& offsets, BagMode mode) {
  return std::get<0>(torch::embedding_bag(table, ids, offsets, /*scale_grad_by_freq=*/false,
                                          static_cast<std::int64_t>(mode), mode != BagMode::max));
}

inline Tensor add_into(Tensor out, const Tensor& a, const Tensor& b) {
  return torch::add_out(out, a, b);
}

inline Tensor added_to(Tensor total, const Tensor& term) { return total += term; }

inline Tensor add_all(const Tensors& terms) {
  Tensor total = terms[0] + terms[1];
  for (std::size_t i = 2; i < terms.size(); ++i) total += terms[i];
  return total;
}

inline Tensor coalesced(const Tensor& indices, const Tensor& values,
                        const std::vector<std::int64_t>& shape) {
  return torch::sparse_coo_tensor(indices, values, shape).coalesce();
}

/// A sparse matrix in the library's best format for products.
inline Tensor for_products(const Tensor& matrix) { return matrix.to_sparse_csr(); }

inline std::pair<Step, std::function<Compilation()>> compiled(const Step& /*step*/,
                                                              bool /*exact*/) {
  throw std::runtime_error("libtorch cannot compile");
}

}  // namespace bench
