#pragma once

#include "framework/core/scalar.hpp"

namespace ember::detail {

/// The number that a tensor of `dtype` would hold in place of this one.
[[nodiscard]] Scalar as_stored(Scalar number, DType dtype);

}  // namespace ember::detail
