#pragma once

#include <cstdint>
#include <optional>

#include "framework/autograd/variable.hpp"

namespace ember {

/// The options of `cumsum` and `cumprod`.
struct CumsumOptions {
  std::optional<DType> dtype = {};  ///< the input is first converted to this
  Variable out = {};
};

/// The running sums along `dim`, accurate at any length. Integers and bools give int64, and wrap.
Variable cumsum(const Variable& input, std::int64_t dim, const CumsumOptions& options = {});

}  // namespace ember
