#pragma once

#include "framework/backend/backend.hpp"
#include "framework/backend/cuda/runtime/queue.hpp"

namespace ember::detail::cuda {

/// The kernels of one GPU. Each folder here defines a family of them.
class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(Queue& queue) : queue_(queue) {}

#include "framework/backend/runtime/overrides-inl.hpp"

  // cuSPARSE replaces the defaults of these two.
  void sparse_matmul(const Tensor& indices, const Tensor& values, const Tensor& b,
                     const Tensor& out) override;
  void sampled_matmul(const Tensor& indices, const Tensor& a, const Tensor& b,
                      const Tensor& out) override;

 private:
  Queue& queue_;
};

}  // namespace ember::detail::cuda
