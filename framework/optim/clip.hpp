#pragma once

// Both functions take any mix of dense and sparse gradients, and skip parameters that have none.
// They replace a parameter's gradient: a Variable that shared elements with it keeps its values.

#include "framework/autograd/variable.hpp"

namespace ember::optim {

/// The options of `clip_grad_norm`.
struct ClipGradNormOptions {
  double norm_type = 2;             ///< positive; infinity gives the largest magnitude
  bool error_if_nonfinite = false;  ///< refuse an infinite or NaN norm, and change nothing
};

/// Scales the gradients down so that their norm, as one vector, is at most `max_norm`. Returns the
/// norm that they had, in float32, or in float64 if any of them is.
Variable clip_grad_norm(const Variables& parameters, double max_norm,
                        const ClipGradNormOptions& options = {});

/// Clamps each element of the gradients to [-clip_value, clip_value].
void clip_grad_value(const Variables& parameters, double clip_value);

}  // namespace ember::optim
