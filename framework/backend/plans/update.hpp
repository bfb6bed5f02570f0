#pragma once

#include <array>
#include <cstdint>

#include "framework/backend/plans/rows.hpp"

namespace ember::detail {

/// The arithmetic of one optimizer step; formulas/update-inl.hpp defines it. Whatever depends on
/// the number of the step is already folded into the factors.
struct UpdateRule {
  enum class Kind : std::uint8_t {
    sgd,               ///< no state
    sgd_momentum,      ///< state: the momentum buffer
    adagrad,           ///< state: the sum of squares
    rowwise_adagrad,   ///< state: one sum of mean squares for each slice along the first dimension
    rmsprop,           ///< state: the second moment
    rmsprop_momentum,  ///< state: the second moment, and the momentum buffer
    centered_rmsprop,  ///< state: the second moment, and the first
    centered_rmsprop_momentum,  ///< state: the second moment, the first, and the momentum buffer
    adam,                       ///< state: both moments
    amsgrad,                    ///< state: both moments, and the largest second moment
    count
  };

  Kind kind = Kind::sgd;
  double lr = 0;
  double gradient_sign = 1;  ///< -1 to maximise
  double weight_decay = 0;   ///< adds this multiple of the parameter to its gradient
  double shrink = 1;         ///< decoupled decay: multiplies the parameter before the step
  bool lazy_shrink = false;  ///< `shrink` spares what a sparse gradient does not store
  double momentum = 0;       ///< also Adam's beta1
  double dampening = 0;      ///< also Adam's beta1
  bool nesterov = false;
  double beta2 = 0;       ///< also RMSprop's alpha
  double root_scale = 1;  ///< multiplies the root of the second moment, before eps is added
  double eps = 0;
};

inline constexpr int max_update_states = 3;

[[nodiscard]] constexpr int state_count(UpdateRule::Kind kind) {
  using enum UpdateRule::Kind;
  switch (kind) {
    case sgd: return 0;
    case rmsprop_momentum:
    case centered_rmsprop:
    case adam: return 2;
    case centered_rmsprop_momentum:
    case amsgrad: return 3;
    default: return 1;
  }
}

/// The tensors of one step, all contiguous. With `rows`, parameter and gradient are [rows, width].
struct UpdateTensors {
  Tensor parameter;
  Tensor gradient = {};  ///< in the parameter's dtype
  /// Undefined for a dense gradient. Otherwise the row of the parameter that each row of the
  /// gradient belongs to: int64, distinct and ascending, but for the padding of `reduce_by_id`.
  Tensor rows = {};
  /// Whether the other rows take a step too, with a gradient of zero.
  bool every_row = true;
  /// As many as the rule has, shaped as the parameter, in its widened dtype. That of
  /// `rowwise_adagrad` is [slices], and each slice is a whole number of rows.
  std::array<Tensor, max_update_states> states = {};
};

struct ParameterUpdate {
  UpdateRule rule;
  UpdateTensors tensors;
};

/// A step whose gradient has not been built.
struct TableUpdate {
  UpdateRule rule;
  UpdateTensors tensors;  ///< without `gradient` and `rows`
  DeferredGradient gradient;
};

}  // namespace ember::detail
