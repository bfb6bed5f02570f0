#pragma once

#include <cstdint>

namespace ember::detail {

/// What `Backend::reduce` computes.
struct Reduction {
  enum class Kind : std::uint8_t { sum, mean, max, min };
  Kind kind = Kind::sum;
};

}  // namespace ember::detail
