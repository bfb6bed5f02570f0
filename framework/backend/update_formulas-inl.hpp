// What each UpdateRule does to a parameter `p` and its state, given a gradient `g`. Like
// formulas-inl.hpp, a back end includes this inside a namespace where `V` has arithmetic.

/// A rule's numbers, converted once for a whole loop.
template <class V>
struct Factors {
  EMBER_FORMULA explicit Factors(const UpdateRule& rule)
      : lr(rule.lr),
        gradient_sign(rule.gradient_sign),
        weight_decay(rule.weight_decay),
        momentum(rule.momentum),
        undamped(1 - rule.dampening),
        beta2(rule.beta2),
        beta2_rest(1 - rule.beta2),
        root_scale(rule.root_scale),
        eps(rule.eps),
        decays(rule.weight_decay != 0),
        nesterov(rule.nesterov) {}

  V lr, gradient_sign, weight_decay, momentum, undamped, beta2, beta2_rest, root_scale, eps;
  bool decays, nesterov;
};

template <UpdateRule::Kind kind, class V>
EMBER_FORMULA void take_step(const Factors<V>& k, V& p, V g, V* state) {
  using enum UpdateRule::Kind;
  g = g * k.gradient_sign;
  if (k.decays) g = g + k.weight_decay * p;

  if constexpr (kind == sgd) {
    p = p - k.lr * g;
  } else if constexpr (kind == sgd_momentum) {
    state[0] = k.momentum * state[0] + k.undamped * g;
    p = p - k.lr * (k.nesterov ? g + k.momentum * state[0] : state[0]);
  } else if constexpr (kind == adagrad) {
    state[0] = state[0] + g * g;
    p = p - k.lr * g / (sqrt(state[0]) + k.eps);
  } else {
    state[0] = k.momentum * state[0] + k.undamped * g;
    state[1] = k.beta2 * state[1] + k.beta2_rest * g * g;
    if constexpr (kind == amsgrad) state[2] = maximum(state[2], state[1]);
    p = p - k.lr * state[0] / (sqrt(state[kind == amsgrad ? 2 : 1]) * k.root_scale + k.eps);
  }
}
