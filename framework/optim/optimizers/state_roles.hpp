#pragma once

// What each of an update rule's states is for.

#include <array>
#include <cstddef>
#include <string_view>

#include "framework/backend/plans/update.hpp"

namespace ember::detail {

enum class Role : std::size_t {
  momentum_buffer,
  sum_of_squares,
  row_sum_of_squares,
  square_avg,
  grad_avg,
  exp_avg,
  exp_avg_sq,
  max_exp_avg_sq
};

/// Their keys in a `state_dict`, which are PyTorch's.
inline constexpr std::array<std::string_view, 8> role_names{
    "momentum_buffer", "sum",     "row_sum",    "square_avg",
    "grad_avg",        "exp_avg", "exp_avg_sq", "max_exp_avg_sq"};

/// The first `state_count(kind)` are the rule's states, in its order.
[[nodiscard]] constexpr std::array<Role, max_update_states> roles_of(UpdateRule::Kind kind) {
  using enum UpdateRule::Kind;
  using enum Role;
  switch (kind) {
    case sgd:
    case sgd_momentum: return {momentum_buffer};
    case adagrad: return {sum_of_squares};
    case rowwise_adagrad: return {row_sum_of_squares};
    case rmsprop:
    case rmsprop_momentum: return {square_avg, momentum_buffer};
    case centered_rmsprop:
    case centered_rmsprop_momentum: return {square_avg, grad_avg, momentum_buffer};
    default: return {exp_avg, exp_avg_sq, max_exp_avg_sq};
  }
}

[[nodiscard]] inline Shape state_shape(Role role, const Shape& parameter) {
  return role == Role::row_sum_of_squares && parameter.size() > 1 ? parameter.slice(0, 1)
                                                                  : parameter;
}

}  // namespace ember::detail
