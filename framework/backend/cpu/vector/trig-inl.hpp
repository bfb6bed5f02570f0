// The trigonometric functions and their inverses on vectors. Compiled once per target.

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

/// pi / 2, as the nearest T, the nearest to what is left, and the nearest to what is left then.
template <class T>
inline constexpr T half_pi = T(1.5707963267948966);
template <class T>
inline constexpr T half_pi_lo = by_type<T>(-4.37113883e-8F, 6.123233995736766e-17);
template <class T>
inline constexpr T half_pi_lowest = by_type<T>(-1.71512451e-15F, -1.4973849048591698e-33);

/// Those three reduce angles up to this one. The C library takes those beyond.
template <class T>
inline constexpr T largest_angle = by_type<T>(0x1p17F, 0x1p40);

/// An angle as `n pi / 2 + rest`, with |rest| <= 0.8.
template <class T>
struct Angle {
  Pack<T> rounded;  ///< `n + round_magic`, whose last two bits are the quadrant
  Pack<T> rest;
};

template <class T>
HWY_INLINE Angle<T> reduce_angle(Pack<T> x) {
  const Pack<T> rounded = mul_add(x, 0.6366197723675814, round_magic<T>);
  const Pack<T> n = rounded - round_magic<T>;
  const Pack<T> rest = mul_add(n, -half_pi_lo<T>, mul_add(n, -half_pi<T>, x));
  return {rounded, mul_add(n, -half_pi_lowest<T>, rest)};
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
  Pack<T> cubic;
  Pack<T> cos_r;
  if constexpr (std::same_as<T, float>) {
    cubic = polynomial(z, -0.166666538F, 0.0083320979F, -0.000195060231F);
    cos_r = polynomial(z, 1.0F, -0.5F, 0.0416666418F, -0.00138871302F, 2.44120874e-05F);
  } else {
    cubic = polynomial(z, -0.1666666666666662, 0.00833333333331986, -0.0001984126982774354,
                       2.755731296998383e-06, -2.5050644324493802e-08, 1.5890164234810254e-10);
    cos_r =
        polynomial(z, 1.0, -0.5, 0.041666666666666574, -0.0013888888888869814, 2.4801587286808e-05,
                   -2.755731358437531e-07, 2.087561948587265e-09, -1.1354304473455994e-11);
  }
  const Pack<T> sign = from_bits<T>(hn::ShiftLeft<8 * sizeof(T) - 2>(to_bits(angle.rounded)));
  return times_sign(select(is_odd(angle.rounded), cos_r, mul_add(z * cubic, r, r)), sign);
}

/// atan t for t in [0, 1]. The polynomials fit (atan t - t) / t^3 as a function of t^2.
template <class T>
HWY_INLINE Pack<T> atan_of_octant(Pack<T> t) {
  const Pack<T> z = t * t;
  Pack<T> cubic;
  if constexpr (std::same_as<T, float>) {
    cubic = polynomial(z, -0.333331525F, 0.199937686F, -0.142110243F, 0.10665907F, -0.0755207539F,
                       0.0432109237F, -0.0163675733F, 0.00292059034F);
  } else {
    cubic = polynomial(z, -0.3333333333333307, 0.19999999999951443, -0.14285714282573958,
                       0.11111111006986643, -0.09090907002199464, 0.0769227982912263,
                       -0.06666403968118782, 0.05880527250199403, -0.05253515915760437,
                       0.047223128908348094, -0.04219153636002883, 0.036641378968068426,
                       -0.02990299172540529, 0.021983761877165615, -0.013899508819755258,
                       0.007195743552875981, -0.002884520098393012, 0.0008311787639109235,
                       -0.00015212939096282592, 1.3221878880386124e-05);
  }
  return mul_add(z * cubic, t, t);
}

/// asin a where a is at most 1/2. Beyond, it is half of acos a, which is asin sqrt((1 - a) / 2).
/// The polynomials fit (asin t - t) / t^3 as a function of t^2 in [0, 1/4].
template <class T>
HWY_INLINE Pack<T> folded_asin(Pack<T> a) {
  const Mask<T> folded = a > 0.5;
  const Pack<T> z = select(folded, mul_add(a, -0.5, 0.5), a * a);
  const Pack<T> t = select(folded, sqrt(z), a);
  Pack<T> cubic;
  if constexpr (std::same_as<T, float>) {
    cubic = polynomial(z, 0.166667521F, 0.0749530494F, 0.0454695411F, 0.0241834167F, 0.0421600118F);
  } else {
    cubic = polynomial(z, 0.1666666666666541, 0.07500000000336764, 0.04464285682851325,
                       0.03038195913027276, 0.022371758193219633, 0.017359702798705953,
                       0.01388525366039516, 0.012169096908791094, 0.006528460937152312,
                       0.019526946137522302, -0.01622217842025001, 0.03191083546547376);
  }
  return mul_add(z * cubic, t, t);
}

/// `turns * pi / 2 + rest`
template <class T>
HWY_INLINE Pack<T> add_quarter_turns(Pack<T> turns, Pack<T> rest) {
  return mul_add(turns, half_pi<T>, mul_add(turns, half_pi_lo<T>, rest));
}

}  // namespace math

template <VectorReal T>
HWY_INLINE Pack<T> sin(Pack<T> x) {
  const Pack<T> result = math::times_sign(math::sine(math::reduce_angle(abs(x))), x);
  return math::with_scalar_fallback(
      abs(x) > math::largest_angle<T>, result, [](T lane) { return std::sin(lane); }, x);
}

template <VectorReal T>
HWY_INLINE Pack<T> cos(Pack<T> x) {
  const auto [rounded, rest] = math::reduce_angle(x);
  const Pack<T> result = math::sine<T>({rounded + 1, rest});
  return math::with_scalar_fallback(
      abs(x) > math::largest_angle<T>, result, [](T lane) { return std::cos(lane); }, x);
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
      abs(x) > math::largest_angle<T>, result, [](T lane) { return std::tan(lane); }, x);
}

/// Finds the angle in the first octant, and reflects it into its own.
template <VectorReal T>
HWY_INLINE Pack<T> atan2(Pack<T> y, Pack<T> x) {
  const Mask<T> steep = abs(y) > abs(x);
  const Pack<T> ratio = abs(select(steep, x, y) / select(steep, y, x));
  const Pack<T> t = select(abs(x) == abs(y), select(x == 0, 0, 1), ratio);  // 0 / 0 and inf / inf
  const Pack<T> octant = math::atan_of_octant(t);

  const Mask<T> leftward = copysign(1, x) < 0;
  const Pack<T> turns = select(steep, 1, select(leftward, 2, 0));
  return copysign(math::add_quarter_turns(turns, select(steep != leftward, -octant, octant)), y);
}

template <VectorReal T>
HWY_INLINE Pack<T> atan(Pack<T> x) {
  const Mask<T> steep = abs(x) > 1;
  const Pack<T> octant = math::atan_of_octant(abs(select(steep, 1 / x, x)));
  return copysign(select(steep, math::add_quarter_turns<T>(1, -octant), octant), x);
}

template <VectorReal T>
HWY_INLINE Pack<T> asin(Pack<T> x) {
  const Pack<T> angle = math::folded_asin(abs(x));
  return copysign(select(abs(x) > 0.5, math::add_quarter_turns<T>(1, -2 * angle), angle), x);
}

template <VectorReal T>
HWY_INLINE Pack<T> acos(Pack<T> x) {
  const Mask<T> folded = abs(x) > 0.5;
  const Pack<T> angle = math::times_sign(math::folded_asin(abs(x)), x);
  return math::add_quarter_turns(select(folded, select(x < 0, 2, 0), 1),
                                 select(folded, 2 * angle, -angle));
}

}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
