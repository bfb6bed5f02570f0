#pragma once

#include "framework/autograd/variable.hpp"
#include "framework/core/random.hpp"

namespace ember {

/// The options of `dropout`.
struct DropoutOptions {
  double p = 0.5;        ///< the chance that an element is dropped
  bool training = true;  ///< otherwise nothing is
  Generator* generator = nullptr;
};

/// Sets random elements to zero, and scales the rest by `1 / (1 - p)`.
[[nodiscard]] Variable dropout(const Variable& x, const DropoutOptions& options = {});

}  // namespace ember
