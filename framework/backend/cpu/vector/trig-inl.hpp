// sin, cos, tan and atan2 on vectors of floats. Compiled once per target.

#if defined(EMBER_TRIG_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBER_TRIG_INL
#undef EMBER_TRIG_INL
#else
#define EMBER_TRIG_INL
#endif

#include "framework/backend/cpu/vector/math_common-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {

namespace math {

inline constexpr float half_pi = 1.57079637F;
inline constexpr float half_pi_lo = -4.37113883e-8F;

/// Three floats of pi / 2 reduce angles up to this one. The C library takes those beyond.
inline constexpr float largest_angle = 0x1p17F;

/// An angle as `n pi / 2 + rest`, with |rest| <= 0.8.
template <class T>
struct Angle {
  Pack<T> rounded;  ///< `n + round_magic`, whose last two bits are the quadrant
  Pack<T> rest;
};

template <class T>
HWY_INLINE Angle<T> reduce_angle(Pack<T> x) {
  const Pack<T> rounded = mul_add(x, 0.636619772F, round_magic<T>);
  const Pack<T> n = rounded - round_magic<T>;
  const Pack<T> rest = mul_add(n, -half_pi_lo, mul_add(n, -half_pi, x));
  return {rounded, mul_add(n, 1.71512451e-15F, rest)};
}

template <class T>
HWY_INLINE Mask<T> is_odd(Pack<T> rounded) {
  const auto bits = to_bits(rounded);
  const auto odd = hn::TestBit(bits, hn::Set(typename Pack<T>::BitsTag(), 1));
  return {hn::RebindMask(typename Pack<T>::Tag(), odd)};
}

/// The polynomials fit (sin r - r) / r^3 and cos r, as functions of r^2 in [0, 0.64].
template <class T>
HWY_INLINE Pack<T> sine(Angle<T> angle) {
  const Pack<T> r = angle.rest;
  const Pack<T> z = r * r;
  const Pack<T> sin_r =
      mul_add(z * polynomial(z, -0.166666538F, 0.0083320979F, -0.000195060231F), r, r);
  const Pack<T> cos_r = polynomial(z, 1.0F, -0.5F, 0.0416666418F, -0.00138871302F, 2.44120874e-05F);
  const Pack<T> sign = from_bits<T>(hn::ShiftLeft<30>(to_bits(angle.rounded)));
  return times_sign(select(is_odd(angle.rounded), cos_r, sin_r), sign);
}

}  // namespace math

template <VectorFloat T>
HWY_INLINE Pack<T> sin(Pack<T> x) {
  const Pack<T> result = math::times_sign(math::sine(math::reduce_angle(abs(x))), x);
  return math::with_scalar_fallback(
      abs(x) > math::largest_angle, result, [](T lane) { return std::sin(lane); }, x);
}

template <VectorFloat T>
HWY_INLINE Pack<T> cos(Pack<T> x) {
  const auto [rounded, rest] = math::reduce_angle(x);
  const Pack<T> result = math::sine<T>({rounded + 1, rest});
  return math::with_scalar_fallback(
      abs(x) > math::largest_angle, result, [](T lane) { return std::cos(lane); }, x);
}

template <VectorFloat T>
HWY_INLINE Pack<T> tan(Pack<T> x) {
  const auto [rounded, r] = math::reduce_angle(abs(x));
  const Pack<T> z = r * r;
  // Fits (tan r - r) / r^3 as a function of r^2 in [0, 0.64].
  const Pack<T> cubic =
      math::polynomial(z, 0.333333552F, 0.133324683F, 0.0540826768F, 0.0211620089F, 0.0111529231F,
                       -0.000318346691F, 0.00457990263F);
  const Pack<T> tan_r = mul_add(z * cubic, r, r);
  const Pack<T> result = math::times_sign(select(math::is_odd(rounded), -1 / tan_r, tan_r), x);
  return math::with_scalar_fallback(
      abs(x) > math::largest_angle, result, [](T lane) { return std::tan(lane); }, x);
}

/// Finds the angle in the first octant, and reflects it into its own.
template <VectorFloat T>
HWY_INLINE Pack<T> atan2(Pack<T> y, Pack<T> x) {
  const Mask<T> steep = abs(y) > abs(x);
  const Pack<T> ratio = abs(select(steep, x, y) / select(steep, y, x));
  const Pack<T> t = select(abs(x) == abs(y), select(x == 0, 0, 1), ratio);  // 0 / 0 and inf / inf
  const Pack<T> z = t * t;
  // Fits (atan t - t) / t^3 as a function of t^2 in [0, 1].
  const Pack<T> cubic =
      math::polynomial(z, -0.333331525F, 0.199937686F, -0.142110243F, 0.10665907F, -0.0755207539F,
                       0.0432109237F, -0.0163675733F, 0.00292059034F);
  const Pack<T> octant = mul_add(z * cubic, t, t);

  const Mask<T> leftward = copysign(1, x) < 0;
  const Pack<T> turns = select(steep, 1, select(leftward, 2, 0));
  const Pack<T> rest = mul_add(turns, math::half_pi_lo, select(steep != leftward, -octant, octant));
  return copysign(mul_add(turns, math::half_pi, rest), y);
}

}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
