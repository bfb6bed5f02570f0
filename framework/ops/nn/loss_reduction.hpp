#pragma once

#include "framework/ops/loss.hpp"
#include "framework/ops/reduce.hpp"

namespace ember::detail {

/// The losses of a batch's items, combined.
[[nodiscard]] inline Variable reduced(const Variable& losses, Reduction reduction) {
  if (reduction == Reduction::none) return losses;
  return reduction == Reduction::mean ? mean(losses) : sum(losses);
}

}  // namespace ember::detail
