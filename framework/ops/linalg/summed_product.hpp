#pragma once

#include "framework/autograd/variable.hpp"

namespace ember::detail {

/// `matmul(a, b)` summed down to the gradient of an operand of `shape` that was broadcast. The
/// batch dimensions that add up join the inner one, so no product is formed for each of their
/// items.
[[nodiscard]] Variable summed_product(const Variable& a, const Variable& b, const Shape& shape);

}  // namespace ember::detail
