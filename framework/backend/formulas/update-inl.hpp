// What each UpdateRule does to a parameter `p` and its state, given a gradient `g`. Like
// float-inl.hpp, a back end includes this inside a namespace where `V` has arithmetic.

/// A rule's numbers, converted once for a whole loop.
template <class V>
struct Factors {
  EMBER_FORMULA explicit Factors(const UpdateRule& rule)
      : lr(rule.lr),
        gradient_sign(rule.gradient_sign),
        weight_decay(rule.weight_decay),
        shrink(rule.shrink),
        momentum(rule.momentum),
        undamped(1 - rule.dampening),
        beta2(rule.beta2),
        beta2_rest(1 - rule.beta2),
        root_scale(rule.root_scale),
        eps(rule.eps),
        decays(rule.weight_decay != 0),
        nesterov(rule.nesterov) {}

  V lr, gradient_sign, weight_decay, shrink, momentum, undamped, beta2, beta2_rest, root_scale, eps;
  bool decays, nesterov;
};

/// The gradient that a rule sees.
template <class V>
EMBER_FORMULA V adjusted(const Factors<V>& k, V p, V g) {
  g = g * k.gradient_sign;
  return k.decays ? g + k.weight_decay * p : g;
}

/// Adds the mean square of a slice's adjusted gradient to its `sum`, and returns the rate at which
/// `rowwise_adagrad` steps the slice as `sgd` would.
template <class V>
EMBER_FORMULA V slice_rate(const Factors<V>& k, V& sum, V mean_square) {
  sum = sum + mean_square;
  return k.lr / (sqrt(sum) + k.eps);
}

template <bool centered, bool with_momentum, class V>
EMBER_FORMULA V rmsprop_direction(const Factors<V>& k, V g, V* state) {
  state[0] = k.beta2 * state[0] + k.beta2_rest * g * g;
  V variance = state[0];
  if constexpr (centered) {
    state[1] = k.beta2 * state[1] + k.beta2_rest * g;
    // Under a steady gradient, rounding could take the difference below zero.
    variance = maximum(variance - state[1] * state[1], V(0));
  }
  const V direction = g / (sqrt(variance) + k.eps);
  if constexpr (with_momentum) {
    V& buffer = state[centered ? 2 : 1];
    return buffer = k.momentum * buffer + direction;
  }
  return direction;
}

template <UpdateRule::Kind kind, class V>
EMBER_FORMULA void take_step(const Factors<V>& k, V& p, V g, V* state) {
  using enum UpdateRule::Kind;
  g = adjusted(k, p, g);
  p = p * k.shrink;

  if constexpr (kind == sgd || kind == rowwise_adagrad) {
    p = p - k.lr * g;
  } else if constexpr (kind == sgd_momentum) {
    state[0] = k.momentum * state[0] + k.undamped * g;
    p = p - k.lr * (k.nesterov ? g + k.momentum * state[0] : state[0]);
  } else if constexpr (kind == adagrad) {
    state[0] = state[0] + g * g;
    p = p - k.lr * g / (sqrt(state[0]) + k.eps);
  } else if constexpr (kind == adam || kind == amsgrad) {
    state[0] = k.momentum * state[0] + k.undamped * g;
    state[1] = k.beta2 * state[1] + k.beta2_rest * g * g;
    if constexpr (kind == amsgrad) state[2] = maximum(state[2], state[1]);
    p = p - k.lr * state[0] / (sqrt(state[kind == amsgrad ? 2 : 1]) * k.root_scale + k.eps);
  } else {
    constexpr bool centered = kind == centered_rmsprop || kind == centered_rmsprop_momentum;
    constexpr bool with_momentum = kind == rmsprop_momentum || kind == centered_rmsprop_momentum;
    p = p - k.lr * rmsprop_direction<centered, with_momentum>(k, g, state);
  }
}
