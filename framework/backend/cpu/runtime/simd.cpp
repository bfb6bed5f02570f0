#include "framework/backend/simd.hpp"

#include <hwy/targets.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>

#include "framework/core/fail.hpp"

namespace ember {
namespace {

constexpr int unchosen = -1;
std::atomic<int> chosen = unchosen;

[[noreturn]] void refuse(const char* source, const std::string& wanted) {
  std::string offered;
  for (const SimdTarget target : supported_simd_targets()) {
    offered += (offered.empty() ? "" : ", ") + to_string(target);
  }
  fail("{}: \"{}\" is not a target that this processor runs; it has {}", source, wanted, offered);
}

SimdTarget default_target() {
  const std::vector<SimdTarget> supported = supported_simd_targets();
  const char* setting = std::getenv("EMBER_SIMD");
  if (setting == nullptr || *setting == '\0') return supported.back();
  for (const SimdTarget target : supported) {
    if (to_string(target) == setting) return target;
  }
  refuse("EMBER_SIMD", setting);
}

}  // namespace

std::vector<SimdTarget> supported_simd_targets() {
  const std::int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
  std::vector<SimdTarget> targets{SimdTarget::scalar};
  if ((usable & HWY_AVX2) != 0) targets.push_back(SimdTarget::avx2);
  if ((usable & HWY_AVX3) != 0) targets.push_back(SimdTarget::avx512);
  if ((usable & HWY_NEON) != 0) targets.push_back(SimdTarget::neon);
  return targets;
}

SimdTarget simd_target() {
  if (chosen.load(std::memory_order_relaxed) == unchosen) set_simd_target(default_target());
  return static_cast<SimdTarget>(chosen.load(std::memory_order_relaxed));
}

void set_simd_target(SimdTarget target) {
  if (std::ranges::count(supported_simd_targets(), target) == 0)
    refuse("set_simd_target", to_string(target));
  chosen.store(static_cast<int>(target), std::memory_order_relaxed);
}

std::string to_string(SimdTarget target) {
  constexpr std::array names{"scalar", "avx2", "avx512", "neon"};
  const auto index = static_cast<std::size_t>(target);
  return index < names.size() ? names[index] : "unknown";
}

}  // namespace ember
