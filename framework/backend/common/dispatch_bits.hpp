#pragma once

#include <cstdint>

#include "framework/core/dtype.hpp"

namespace ember::detail {

/// `dispatch` with an unsigned integer of the dtype's size, for kernels that only move elements.
template <class Kernel>
void dispatch_bits(DType dtype, Kernel&& kernel) {
  switch (size_of(dtype)) {
    case 1: return kernel.template operator()<std::uint8_t>();
    case 2: return kernel.template operator()<std::uint16_t>();
    case 4: return kernel.template operator()<std::uint32_t>();
    default: return kernel.template operator()<std::uint64_t>();
  }
}

}  // namespace ember::detail
