#include "framework/backend/cpu/fuser.hpp"

namespace ember::detail::cpu {

bool CpuFuser::suits_chain(const Tensor& /*input*/, const Shape& /*shape*/) const { return false; }

bool CpuFuser::suits_chain(const Chain::Sum& /*sum*/,
                           std::span<const Chain::Sum> /*others*/) const {
  return false;
}

std::unique_ptr<PreparedKernel> CpuFuser::chain(const Chain& /*chain*/) const { return {}; }

std::shared_ptr<const Epilogue> CpuFuser::epilogue(const Chain& /*chain*/) const { return {}; }

}  // namespace ember::detail::cpu
