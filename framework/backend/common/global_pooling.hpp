#pragma once

// Pooling whose one window is the whole plane. On every back end that is a reduction.

#include "framework/backend/plans/pooling.hpp"
#include "framework/core/tensor/tensor.hpp"

namespace ember::detail {

[[nodiscard]] bool is_global(const Pooling& plan);

/// `Backend::pool` for such a plan.
void pool_globally(const Pooling& plan, const Tensor& input, const Tensor& out,
                   const Tensor& positions);

/// `Backend::pool_backward` for such a plan of a sum or a mean.
void pool_globally_backward(const Pooling& plan, const Tensor& gradient, const Tensor& out);

}  // namespace ember::detail
