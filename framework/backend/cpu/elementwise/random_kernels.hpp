#pragma once

#include <cstdint>

#include "framework/backend/backend.hpp"

namespace ember::detail::cpu {

/// Fills the elements [begin, end) of `out` with uniform or normal floats. `begin` starts a block.
void draw_floats(const Distribution& distribution, RandomState state, const Tensor& out,
                 std::int64_t begin, std::int64_t end);

}  // namespace ember::detail::cpu
