#pragma once

#include <doctest/doctest.h>

#include "framework/backend/cpu/gemm/bfloat16_unit.hpp"
#include "framework/backend/simd.hpp"
#include "framework/core/dtype.hpp"
#include "tests/support/settings.hpp"

namespace ember::test {

/// Runs `check` on each vector target, and for bfloat16 on each unit that can multiply it.
template <class Check>
void on_each_multiplier(DType dtype, Check check) {
  using detail::cpu::BFloat16Unit;
  const RestoreSettings restore;
  for (const SimdTarget target : supported_simd_targets()) {
    set_simd_target(target);
    for (const auto unit : {BFloat16Unit::none, BFloat16Unit::dot, BFloat16Unit::amx}) {
      if (dtype != DType::bfloat16 && unit != BFloat16Unit::none) break;
      INFO(to_string(target), ", bfloat16 unit ", static_cast<int>(unit));
      detail::cpu::limit_bfloat16_unit(unit);
      if (detail::cpu::bfloat16_unit() == unit) check();
    }
    detail::cpu::limit_bfloat16_unit(BFloat16Unit::amx);
  }
}

}  // namespace ember::test
