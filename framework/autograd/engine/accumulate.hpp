#pragma once

#include <string_view>

#include "framework/autograd/variable.hpp"

namespace ember::detail {

/// Whether the caller is the sole owner of a gradient's elements, which are contiguous. Only such a
/// gradient is adopted or updated in place.
[[nodiscard]] bool is_sole_owner(const Variable& gradient);
/// The same for one that is off the tape.
[[nodiscard]] bool can_steal_buffer(const Variable& gradient);

/// A gradient fit to hand out: contiguous, and sharing its elements with nothing. It is copied only
/// if it is not so already.
[[nodiscard]] Variable unshared(Variable gradient);

/// The sum of two gradients, dense or sparse. It may reuse either, which is then left undefined.
[[nodiscard]] Variable accumulate(Variable& a, Variable& b);

/// Brings a gradient to the shape and dtype of its value, and for a sparse value to its pattern.
/// `source` names where the gradient came from.
[[nodiscard]] Variable conform(Variable gradient, const Signature& value, std::string_view source);

}  // namespace ember::detail
