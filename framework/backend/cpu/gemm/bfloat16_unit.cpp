#include "framework/backend/cpu/gemm/bfloat16_unit.hpp"

#include <algorithm>
#include <atomic>

#include "framework/backend/simd.hpp"

#if defined(__x86_64__) && defined(__linux__)
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace ember::detail::cpu {
namespace {

std::atomic<BFloat16Unit> best_allowed = BFloat16Unit::amx;

/// Linux lets a process use the tile registers once it has asked. It refuses if the processor has
/// none, or if a thread has a signal stack too small to save them.
[[maybe_unused]] bool may_use_amx() {
#if defined(__x86_64__) && defined(__linux__)
  constexpr int request_permission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int tile_data = 18;               // XFEATURE_XTILEDATA
  return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
#else
  return false;
#endif
}

BFloat16Unit best_present() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512bf16"))
    return may_use_amx() ? BFloat16Unit::amx : BFloat16Unit::dot;
#endif
  return BFloat16Unit::none;
}

}  // namespace

BFloat16Unit bfloat16_unit() {
  if (simd_target() != SimdTarget::avx512) return BFloat16Unit::none;
  static const BFloat16Unit present = best_present();
  return std::min(present, best_allowed.load(std::memory_order_relaxed));
}

void limit_bfloat16_unit(BFloat16Unit best) { best_allowed = best; }

}  // namespace ember::detail::cpu
