#pragma once

#include "framework/core/tensor/layout.hpp"

namespace ember::detail {

/// A layout that is not empty, walked from the far end of `dims`. Only the loop of a copy takes its
/// negative strides, so it must not leave the kernel.
[[nodiscard]] inline Layout backwards(Layout layout, DimSet dims) {
  for (int dim = 0; dim < layout.shape.size(); ++dim) {
    if (dims.contains(dim))
      layout = layout.slice(dim, layout.shape[dim] - 1, layout.shape[dim], -1);
  }
  return layout;
}

}  // namespace ember::detail
