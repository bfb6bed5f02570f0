#pragma once

#include <cstdint>

#include "framework/autograd/variable/value.hpp"

namespace ember::detail {

/// A hash of a value's dtype, shape and bits, whatever its strides. It tells an accidental change,
/// not a crafted one.
[[nodiscard]] std::uint64_t fingerprint(const Value& value);

}  // namespace ember::detail
