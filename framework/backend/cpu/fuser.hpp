#pragma once

#include "framework/backend/fuser.hpp"

namespace ember::detail::cpu {

/// The fused kernels on the host. Each is defined in the folder of its family.
class CpuFuser final : public Fuser {
 public:
  [[nodiscard]] bool suits_chain(const Tensor& input, const Shape& shape) const override;
  [[nodiscard]] bool suits_chain(const Chain::Sum& sum,
                                 std::span<const Chain::Sum> others) const override;
  [[nodiscard]] std::unique_ptr<PreparedKernel> chain(const Chain& chain) const override;
  [[nodiscard]] std::shared_ptr<const Epilogue> epilogue(const Chain& chain) const override;
  [[nodiscard]] std::unique_ptr<PreparedKernel> product(const FusedProduct& plan) const override;
  [[nodiscard]] std::unique_ptr<PreparedKernel> convolution(
      const FusedConvolution& plan) const override;
  [[nodiscard]] std::unique_ptr<PreparedKernel> folded_convolution(
      const FoldedConvolution& plan) const override;
  [[nodiscard]] std::unique_ptr<PreparedKernel> channels_last_pool(
      const Pooling& plan, const Tensor& input, const Tensor& out) const override;
};

}  // namespace ember::detail::cpu
