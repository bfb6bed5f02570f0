#pragma once

#include <string_view>
#include <vector>

#include "framework/autograd/variable.hpp"
#include "framework/ops/linalg/contraction_order.hpp"

namespace ember::detail {

/// A label for each dimension. The letters come first, in ASCII order, and then the dimensions
/// under an ellipsis, from the last one back.
using Labels = Dims;

[[nodiscard]] inline LabelSet set_of(const Labels& labels) {
  LabelSet set = 0;
  for (const std::int64_t label : labels) set |= LabelSet{1} << label;
  return set;
}

/// An equation of `einsum`, checked against the shapes of its operands.
struct Equation {
  Equation(std::string_view text, const Variables& tensors);

  std::vector<Labels> operands;
  Labels result;
  LabelExtents extents = {};  ///< after broadcasting
};

}  // namespace ember::detail
