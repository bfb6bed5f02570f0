#pragma once

#include <string_view>

#include "framework/autograd/variable.hpp"

namespace ember {

/// Sums of products in Einstein's notation: `einsum("ij,kj->ik", {a, b})`. A letter names a
/// dimension, and `...` any number of them, which broadcast. A letter that an operand repeats takes
/// its diagonal, and one that the result lacks is summed over. Without `->`, the result has `...`
/// and then the letters that occur once, in ASCII order.
///
/// Operands are contracted in pairs, in an order that keeps the multiplications few. The result of
/// one operand may be a view of it.
[[nodiscard]] Variable einsum(std::string_view equation, const Variables& operands);

}  // namespace ember
