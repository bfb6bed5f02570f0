#pragma once

#include "framework/backend/cuda/runtime/queue.hpp"
#include "framework/backend/plans/normalization.hpp"

namespace ember::detail::cuda {

/// Whether each set is a row with a weight for each element, as in layer and RMS norm.
[[nodiscard]] inline bool normalizes_rows(const Normalization& plan) {
  return !plan.spans_batch() && plan.groups == 1 && plan.input.size(2) == 1;
}

/// Whether it does, and a row is short enough for the two below: 16 KiB.
[[nodiscard]] bool rows_fit_registers(const Normalization& plan);

void layer_norm(Queue& queue, const Normalization& plan, const Tensor& out);

/// Writes the input's gradient, if it is wanted, and returns terms [parts, 2, channels] whose sum
/// is `gradients.affine`.
[[nodiscard]] Tensor layer_norm_backward(Queue& queue, const Normalization& plan,
                                         const NormalizationGradients& gradients);

}  // namespace ember::detail::cuda
