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

  // These take one launch for each dtype.
  void update_all(std::span<const ParameterUpdate> updates) override;
  void norm_all(std::span<const Tensor> tensors, double order, const Tensor& out) override;
  void scale_all(std::span<const Tensor> from, const Tensor& factor,
                 std::span<const Tensor> to) override;
  void clamp_all(std::span<const Tensor> from, double limit, std::span<const Tensor> to) override;

 private:
  Queue& queue_;
};

}  // namespace ember::detail::cuda
