#pragma once

// What the workloads need from Ember and cannot spell the same way for libtorch.

#include <ember.hpp>

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "bench/harness/harness.hpp"

namespace bench {

namespace lib = ember;

using Tensor = ember::Variable;
using Tensors = std::vector<Tensor>;
using Step = std::function<Tensor(const Tensors&)>;
using Inference = ember::NoGrad;
using MixedPrecision = ember::Autocast;
using ember::BagMode;
using ember::cross_entropy;
using ember::optim::Adagrad;
using ember::optim::Adam;
using ember::optim::AdamW;
using ember::optim::SGD;

inline ember::Device chosen_device;

template <class T>
Tensor tensor_of(const std::vector<T>& values, const std::vector<std::int64_t>& shape) {
  return ember::from_values<T>(values, shape).to(chosen_device);
}

/// Of a sparse tensor, the stored values in the order of their indices.
inline std::vector<float> values_of(const Tensor& tensor) {
  return (tensor.is_sparse() ? values(coalesce(tensor.detach())) : tensor).to_vector<float>();
}

inline Tensor on_host(const Tensor& tensor) { return tensor.to(ember::Device::cpu()); }

inline Tensor trainable(const Tensor& tensor) { return tensor.requires_grad_(); }

inline Tensor in_bfloat16(const Tensor& tensor) { return tensor.to(ember::DType::bfloat16); }

inline void clear_grad(const Tensor& tensor) { tensor.set_grad({}); }

template <class Optimizer>
std::shared_ptr<Optimizer> make_optimizer(const Tensors& parameters, double lr) {
  return std::make_shared<Optimizer>(parameters, typename Optimizer::Options{.lr = lr});
}

/// The table's gradient is sparse.
inline Tensor bag(const Tensor& ids, const Tensor& table, const Tensor& offsets, BagMode mode) {
  return embedding_bag(ids, table, offsets, {.mode = mode, .sparse = true});
}

inline Tensor add_into(const Tensor& out, const Tensor& a, const Tensor& b) {
  return add(a, b, {.out = out});
}

inline Tensor added_to(Tensor total, const Tensor& term) { return std::move(total) + term; }

inline Tensor add_all(const Tensors& terms) { return add_n(terms); }

inline Tensor coalesced(const Tensor& indices, const Tensor& values,
                        const std::vector<std::int64_t>& shape) {
  return coalesce(sparse_coo(indices, values, shape));
}

/// A sparse matrix in the library's best format for products.
inline Tensor for_products(const Tensor& matrix) { return matrix; }

/// The compiled step, and a function that tells its state.
inline std::pair<Step, std::function<Compilation()>> compiled(const Step& step, bool exact) {
  const auto fast = ember::compile(step, {.exact = exact});
  const auto program = [fast] { return to_string(fast); };
  const auto state = [=] {
    const ember::CompileStats stats = fast.stats();
    return Compilation{stats.replays, stats.eager_calls, fast.packed_bytes(), program};
  };
  return {fast, state};
}

}  // namespace bench
