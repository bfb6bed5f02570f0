#include "framework/backend/cpu/cpu.hpp"
#include "framework/core/fail.hpp"

namespace ember::detail::cpu {

void CpuBackend::normalize(const Normalization& /*plan*/, const Tensor& /*out*/) {
  fail("this kernel is not written yet");
}

void CpuBackend::normalize_backward(const Normalization& /*plan*/,
                                    const NormalizationGradients& /*gradients*/) {
  fail("this kernel is not written yet");
}

}  // namespace ember::detail::cpu
