#pragma once

#include <cstdint>
#include <vector>

#include "framework/autograd/variable.hpp"

namespace ember {

/// What padding holds; shown for `1 2 3` with two more on each side.
enum class PadMode : std::uint8_t {
  constant,   ///< `0 0 1 2 3 0 0`
  reflect,    ///< `3 2 1 2 3 2 1`
  replicate,  ///< `1 1 1 2 3 3 3`
  circular,   ///< `2 3 1 2 3 1 2`
};

/// The options of `pad`.
struct PadOptions {
  PadMode mode = PadMode::constant;
  Scalar value = 0;  ///< the constant
};

/// Adds elements before and after the last dimensions. `amounts` holds a pair for each, beginning
/// with the last: `{left, right, top, bottom}`. A negative amount takes elements away.
[[nodiscard]] Variable pad(const Variable& x, const std::vector<std::int64_t>& amounts,
                           const PadOptions& options = {});

}  // namespace ember
