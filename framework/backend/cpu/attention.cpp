#include "framework/backend/cpu/cpu.hpp"
#include "framework/core/fail.hpp"

namespace ember::detail::cpu {

void CpuBackend::attend(const Attention& /*plan*/) { fail("this kernel is not written yet"); }

void CpuBackend::attend_backward(const Attention& /*plan*/,
                                 const AttentionGradients& /*gradients*/) {
  fail("this kernel is not written yet");
}

}  // namespace ember::detail::cpu
