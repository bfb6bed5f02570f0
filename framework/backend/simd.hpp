#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace ember {

/// An instruction set that the CPU kernels are compiled for.
enum class SimdTarget : std::uint8_t { scalar, avx2, avx512, neon };

/// The targets that this processor can run, the best last.
[[nodiscard]] std::vector<SimdTarget> supported_simd_targets();

/// The target in use: the one that `EMBER_SIMD` names if it is set, else the best.
[[nodiscard]] SimdTarget simd_target();
/// Switches the target, between operations. Throws if the processor lacks it.
void set_simd_target(SimdTarget target);

/// Its name in `EMBER_SIMD`.
[[nodiscard]] std::string to_string(SimdTarget target);

}  // namespace ember
