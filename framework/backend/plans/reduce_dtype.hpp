#pragma once

#include "framework/backend/plans/reduction.hpp"

namespace ember::detail {

/// The dtype of a reduction's arithmetic on every back end: float32, float64 or int64.
[[nodiscard]] inline DType reduce_dtype(const Reduce& plan, DType input, DType out) {
  using enum Reduce::Kind;
  const DType wider = widened(promote_types(input, out));
  switch (plan.kind) {
    case any:
    case all: return promote_types(wider, DType::float32);
    case variance:
    case stddev: return DType::float64;  // the subtraction cancels digits
    case norm: return plan.parameter == 2 ? wider : DType::float64;
    default: return is_floating(wider) ? wider : DType::int64;
  }
}

}  // namespace ember::detail
