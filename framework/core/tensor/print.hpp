#pragma once

#include <string>

#include "framework/core/tensor/tensor.hpp"

namespace ember::detail {

/// The elements of a host tensor as nested lists in aligned columns, with the middle of a large
/// one left out. Lines after the first are indented by `indent`.
[[nodiscard]] std::string format_elements(const Tensor& tensor, int indent = 0);

}  // namespace ember::detail
