#pragma once

#include "framework/autograd/variable.hpp"
#include "framework/core/random.hpp"

namespace ember {

/// The options of `dropout` and `dropout2d`.
struct DropoutOptions {
  double p = 0.5;        ///< the chance that an element is dropped
  bool training = true;  ///< otherwise nothing is
  Generator* generator = nullptr;
};

/// Sets random elements to zero, and scales the rest by `1 / (1 - p)`.
[[nodiscard]] Variable dropout(const Variable& x, const DropoutOptions& options = {});

/// The same for whole channels of `input` [batch, channels, height, width]. As in PyTorch, three
/// dimensions are [batch, channels, length].
[[nodiscard]] Variable dropout2d(const Variable& input, const DropoutOptions& options = {});

}  // namespace ember
