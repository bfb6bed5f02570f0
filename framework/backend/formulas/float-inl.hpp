// What each Map computes on floats, written once for every back end.
//
// A back end includes this inside a namespace of its own, where `V` (a vector, or one number) has
// arithmetic, comparisons, `select`, the C library's functions, `erfinv`, `digamma` and
// `polygamma`. So it has no include guard, and includes nothing. `EMBER_FORMULA` gives the
// functions' attributes.

// clang-format off
#define EMBER_DEFINE template <class V> EMBER_FORMULA V

// Arithmetic

EMBER_DEFINE formula(Of<Map::neg>, V x) { return -x; }
EMBER_DEFINE formula(Of<Map::abs>, V x) { return abs(x); }
EMBER_DEFINE formula(Of<Map::sign>, V x) { return select(x > 0, V(1), select(x < 0, V(-1), V(0))); }
EMBER_DEFINE formula(Of<Map::square>, V x) { return x * x; }
EMBER_DEFINE formula(Of<Map::cube>, V x) { return x * x * x; }
EMBER_DEFINE formula(Of<Map::reciprocal>, V x) { return 1 / x; }
EMBER_DEFINE formula(Of<Map::sqrt>, V x) { return sqrt(x); }
EMBER_DEFINE formula(Of<Map::rsqrt>, V x) { return 1 / sqrt(x); }
EMBER_DEFINE formula(Of<Map::floor>, V x) { return floor(x); }
EMBER_DEFINE formula(Of<Map::ceil>, V x) { return ceil(x); }
EMBER_DEFINE formula(Of<Map::round>, V x) { return round(x); }
EMBER_DEFINE formula(Of<Map::trunc>, V x) { return trunc(x); }

EMBER_DEFINE formula(Of<Map::add>, V a, V b) { return a + b; }
EMBER_DEFINE formula(Of<Map::add_four>, V a, V b, V c, V d) { return a + b + c + d; }
EMBER_DEFINE formula(Of<Map::add_scaled>, V a, V b, V alpha) { return a + alpha * b; }
EMBER_DEFINE formula(Of<Map::sub>, V a, V b) { return a - b; }
EMBER_DEFINE formula(Of<Map::mul>, V a, V b) { return a * b; }
EMBER_DEFINE formula(Of<Map::div>, V a, V b) { return a / b; }
EMBER_DEFINE formula(Of<Map::div_trunc>, V a, V b) { return trunc(a / b); }
EMBER_DEFINE formula(Of<Map::fmod>, V a, V b) { return fmod(a, b); }
EMBER_DEFINE formula(Of<Map::pow>, V a, V b) { return pow(a, b); }
EMBER_DEFINE formula(Of<Map::maximum>, V a, V b) { return maximum(a, b); }
EMBER_DEFINE formula(Of<Map::minimum>, V a, V b) { return minimum(a, b); }
EMBER_DEFINE formula(Of<Map::clamp>, V x, V low, V high) { return minimum(maximum(x, low), high); }
EMBER_DEFINE formula(Of<Map::where>, V condition, V a, V b) { return select(condition != 0, a, b); }

/// A term of a loss. With no weight it adds nothing, even if it is infinite.
EMBER_DEFINE formula(Of<Map::weighted>, V weight, V term) { return select(weight == 0 && isinf(term), V(0), weight * term); }

/// As in Python, the remainder has the divisor's sign.
EMBER_DEFINE formula(Of<Map::remainder>, V a, V b) {
  const V rest = fmod(a, b);
  return select(rest == 0, copysign(V(0), b), select((rest < 0) != (b < 0), rest + b, rest));
}

/// Goes through the exact remainder: 1 / 0.1 rounds up to 10, yet 0.1 fits only 9 times.
EMBER_DEFINE formula(Of<Map::floor_divide>, V a, V b) {
  const V rest = fmod(a, b);
  const V quotient = (a - rest) / b - select(rest != 0 && (rest < 0) != (b < 0), V(1), V(0));
  const V below = floor(quotient);
  const V nearest = select(quotient - below > 0.5F, below + 1, below);
  const V plain = a / b;
  return select(b == 0, plain, select(quotient == 0, copysign(V(0), plain), nearest));
}

/// Measured from the nearer end, so that both ends are met exactly.
EMBER_DEFINE formula(Of<Map::lerp>, V a, V b, V weight) {
  return select(abs(weight) < 0.5F, a + weight * (b - a), b - (b - a) * (1 - weight));
}

EMBER_DEFINE formula(Of<Map::nan_to_num>, V x, V for_nan, V for_posinf, V for_neginf) {
  return select(isnan(x), for_nan, select(isinf(x), select(x > 0, for_posinf, for_neginf), x));
}

// Transcendental functions

EMBER_DEFINE formula(Of<Map::exp>, V x) { return exp(x); }
EMBER_DEFINE formula(Of<Map::expm1>, V x) { return expm1(x); }
EMBER_DEFINE formula(Of<Map::log>, V x) { return log(x); }
EMBER_DEFINE formula(Of<Map::log1p>, V x) { return log1p(x); }
EMBER_DEFINE formula(Of<Map::log2>, V x) { return log2(x); }
EMBER_DEFINE formula(Of<Map::log10>, V x) { return log10(x); }
EMBER_DEFINE formula(Of<Map::sin>, V x) { return sin(x); }
EMBER_DEFINE formula(Of<Map::cos>, V x) { return cos(x); }
EMBER_DEFINE formula(Of<Map::tan>, V x) { return tan(x); }
EMBER_DEFINE formula(Of<Map::asin>, V x) { return asin(x); }
EMBER_DEFINE formula(Of<Map::acos>, V x) { return acos(x); }
EMBER_DEFINE formula(Of<Map::atan>, V x) { return atan(x); }
EMBER_DEFINE formula(Of<Map::sinh>, V x) { return sinh(x); }
EMBER_DEFINE formula(Of<Map::cosh>, V x) { return cosh(x); }
EMBER_DEFINE formula(Of<Map::erf>, V x) { return erf(x); }
EMBER_DEFINE formula(Of<Map::erfc>, V x) { return erfc(x); }
EMBER_DEFINE formula(Of<Map::erfinv>, V x) { return erfinv(x); }
EMBER_DEFINE formula(Of<Map::lgamma>, V x) { return lgamma(x); }
EMBER_DEFINE formula(Of<Map::digamma>, V x) { return digamma(x); }
EMBER_DEFINE formula(Of<Map::polygamma>, V x, V order) { return polygamma(x, order); }
EMBER_DEFINE formula(Of<Map::atan2>, V a, V b) { return atan2(a, b); }
EMBER_DEFINE formula(Of<Map::xlogy>, V x, V y) { return select(x == 0 && !isnan(y), V(0), x * log(y)); }

EMBER_DEFINE formula(Of<Map::logaddexp>, V a, V b) {
  const V gap = select(a == b, V(0), abs(a - b));  // equal infinities would give NaN
  return maximum(a, b) + log1p(exp(-gap));
}

// Predicates

EMBER_DEFINE formula(Of<Map::eq>, V a, V b) { return select(a == b, V(1), V(0)); }
EMBER_DEFINE formula(Of<Map::ne>, V a, V b) { return select(a != b, V(1), V(0)); }
EMBER_DEFINE formula(Of<Map::lt>, V a, V b) { return select(a < b, V(1), V(0)); }
EMBER_DEFINE formula(Of<Map::le>, V a, V b) { return select(a <= b, V(1), V(0)); }
EMBER_DEFINE formula(Of<Map::gt>, V a, V b) { return select(a > b, V(1), V(0)); }
EMBER_DEFINE formula(Of<Map::ge>, V a, V b) { return select(a >= b, V(1), V(0)); }
EMBER_DEFINE formula(Of<Map::logical_not>, V x) { return select(x == 0, V(1), V(0)); }
EMBER_DEFINE formula(Of<Map::logical_and>, V a, V b) { return select(a != 0 && b != 0, V(1), V(0)); }
EMBER_DEFINE formula(Of<Map::logical_or>, V a, V b) { return select(a != 0 || b != 0, V(1), V(0)); }
EMBER_DEFINE formula(Of<Map::isnan>, V x) { return select(isnan(x), V(1), V(0)); }
EMBER_DEFINE formula(Of<Map::isinf>, V x) { return select(isinf(x), V(1), V(0)); }
EMBER_DEFINE formula(Of<Map::isfinite>, V x) { return select(isnan(x) || isinf(x), V(0), V(1)); }

// Activations

/// exp never overflows here, so the far tail keeps its precision.
EMBER_DEFINE logistic(V x) {
  const V decayed = exp(-abs(x));
  return select(x < 0, decayed, V(1)) / (1 + decayed);
}

EMBER_DEFINE gaussian(V x) { return exp(-0.5F * x * x); }
EMBER_DEFINE normal_cdf(V x) { return 0.5F * erfc(x * V(-0.70710678118654752440)); }

/// Twice the argument of tanh in GELU's approximation, since 1 + tanh(u) = 2 logistic(2u).
EMBER_DEFINE gelu_argument(V x) { return x * (V(1.59576912160573071176) + V(0.07135481627260024878) * x * x); }

EMBER_DEFINE formula(Of<Map::relu>, V x) { return select(x < 0, V(0), x); }
EMBER_DEFINE formula(Of<Map::tanh>, V x) { return tanh(x); }
EMBER_DEFINE formula(Of<Map::sigmoid>, V x) { return logistic(x); }
EMBER_DEFINE formula(Of<Map::logsigmoid>, V x) { return minimum(x, V(0)) - log1p(exp(-abs(x))); }
EMBER_DEFINE formula(Of<Map::silu>, V x) { return x * logistic(x); }
EMBER_DEFINE formula(Of<Map::gelu>, V x) { return x * normal_cdf(x); }
EMBER_DEFINE formula(Of<Map::gelu_tanh>, V x) { return x * logistic(gelu_argument(x)); }
EMBER_DEFINE formula(Of<Map::leaky_relu>, V x, V slope) { return select(x > 0, x, x * slope); }
EMBER_DEFINE formula(Of<Map::elu>, V x, V alpha) { return select(x > 0, x, alpha * expm1(x)); }
EMBER_DEFINE formula(Of<Map::hardsigmoid>, V x) { return formula(Of<Map::clamp>(), x + 3, V(0), V(6)) / 6; }
EMBER_DEFINE formula(Of<Map::hardswish>, V x) { return x * formula(Of<Map::hardsigmoid>(), x); }

EMBER_DEFINE formula(Of<Map::softplus>, V x, V beta, V threshold) {
  const V scaled = x * beta;
  return select(scaled > threshold, x, (maximum(scaled, V(0)) + log1p(exp(-abs(scaled)))) / beta);
}

// Their gradients, from the result y or the input x

EMBER_DEFINE formula(Of<Map::relu_backward>, V g, V y) { return select(y <= 0, V(0), g); }
EMBER_DEFINE formula(Of<Map::tanh_backward>, V g, V y) { return g * (1 - y * y); }
EMBER_DEFINE formula(Of<Map::sigmoid_backward>, V g, V y) { return g * (1 - y) * y; }
EMBER_DEFINE formula(Of<Map::leaky_relu_backward>, V g, V x, V slope) { return select(x > 0, g, g * slope); }
EMBER_DEFINE formula(Of<Map::elu_backward>, V g, V x, V alpha) { return select(x > 0, g, g * alpha * exp(x)); }
EMBER_DEFINE formula(Of<Map::clamp_backward>, V g, V x, V low, V high) { return select(x > low && x < high, g, V(0)); }

EMBER_DEFINE formula(Of<Map::softplus_backward>, V g, V x, V beta, V threshold) {
  return select(x * beta > threshold, g, g * logistic(x * beta));
}

EMBER_DEFINE formula(Of<Map::hardswish_backward>, V g, V x) {
  return select(x <= -3, V(0), select(x >= 3, g, g * (x / 3 + 0.5F)));
}

EMBER_DEFINE formula(Of<Map::silu_backward>, V g, V x) {
  const V gate = logistic(x);
  return g * gate * (1 + x * (1 - gate));
}

EMBER_DEFINE formula(Of<Map::gelu_backward>, V g, V x) {
  return g * (normal_cdf(x) + x * V(0.39894228040143267794) * gaussian(x));
}

EMBER_DEFINE formula(Of<Map::gelu_tanh_backward>, V g, V x) {
  const V gate = logistic(gelu_argument(x));
  const V bend = x * gate * (1 - gate);
  return g * (gate + bend * V(1.59576912160573071176) + bend * V(0.21406444881780074634) * x * x);
}

// Losses

EMBER_DEFINE formula(Of<Map::huber>, V a, V b, V delta, V divisor) {
  const V difference = a - b;
  const V slope = formula(Of<Map::clamp>(), difference, -delta, delta);
  return slope * (difference - 0.5F * slope) / divisor;
}

/// Each tail has its own term, so that a small loss is no difference of large numbers.
EMBER_DEFINE formula(Of<Map::logistic_loss>, V logit, V target, V pos_weight) {
  const V bend = log1p(exp(-abs(logit)));
  return formula(Of<Map::weighted>(), target - 1, minimum(-logit, V(0)) - bend) -
         formula(Of<Map::weighted>(), target * pos_weight, minimum(logit, V(0)) - bend);
}

#undef EMBER_DEFINE
// clang-format on
