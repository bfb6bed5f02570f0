#pragma once

// A source with vector code is compiled once per target by Highway:
//
//     #undef HWY_TARGET_INCLUDE
//     #define HWY_TARGET_INCLUDE "framework/backend/cpu/FOLDER/this_file.cpp"
//     #include <hwy/foreach_target.h>
//
//     #include "framework/backend/cpu/vector/pack-inl.hpp"
//
//     HWY_BEFORE_NAMESPACE();
//     namespace ember::detail::cpu::HWY_NAMESPACE { void kernel(...) { ... } }
//     HWY_AFTER_NAMESPACE();
//
//     #if HWY_ONCE
//     namespace ember::detail::cpu { ... EMBER_FOR_TARGET(kernel)(...) ... }
//     #endif

#include <array>
#include <cstddef>

#include "framework/backend/simd.hpp"

/// The version of a function for the target in use. Highway's own dispatch is not used, because
/// forcing a target through it would also affect the host program.
#define EMBER_FOR_TARGET(function)                                                         \
  (std::array<decltype(HWY_CHOOSE_FALLBACK(function)), 4>{                                 \
      HWY_CHOOSE_FALLBACK(function), HWY_CHOOSE_AVX2(function), HWY_CHOOSE_AVX3(function), \
      HWY_CHOOSE_NEON(function)}[static_cast<std::size_t>(::ember::simd_target())])
