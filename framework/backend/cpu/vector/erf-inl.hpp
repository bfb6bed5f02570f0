// erf, erfc and the normal distribution on vectors of floats. Compiled once per target.

#if defined(EMBER_ERF_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBER_ERF_INL
#undef EMBER_ERF_INL
#else
#define EMBER_ERF_INL
#endif

#include "framework/backend/cpu/vector/exp-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {

template <VectorFloat T>
HWY_INLINE Pack<T> erf(Pack<T> x) {
  const Pack<T> a = math::at_most(abs(x), 4);
  // Fits erf(a) / a - 1 as a function of a^2 in [0, 1].
  const Pack<T> excess =
      math::polynomial(a * a, 0.128379166F, -0.376126289F, 0.112836182F, -0.026855126F,
                       0.00519073335F, -0.000803075032F, 7.92030332e-05F);
  // Fits log(erfc(a)) as a function of a - 1 in [0, 3].
  const Pack<T> log_rest =
      math::polynomial(a - 1, -1.84960556F, -2.63896275F, -0.843172491F, -0.0412613451F,
                       0.00945061073F, -0.00147907622F, 8.94518816e-05F);
  return copysign(select(a < 1, mul_add(a, excess, a), -math::expm1_bounded(log_rest)), x);
}

/// For a >= 0, erfc(a) is `exp(-a^2) (1 + p) / (1 + 2a)`, where p stays between 0 and 0.3.
template <VectorFloat T>
HWY_INLINE Pack<T> erfc(Pack<T> x) {
  const Pack<T> a = math::at_most(abs(x), 10.1F);
  // Fits p / q as a function of q - 1/2, for a in [0, 10.1].
  const Pack<T> q = a / (a + 2);
  const Pack<T> p =
      q * math::polynomial(q - 0.5F, 0.553956807F, -1.47896945F, 1.62968767F, -0.634489059F,
                           -0.465562135F, 0.415274411F, 0.27434656F, -0.212264776F, -0.205371693F);

  // The square is never rounded before its reduction, since exp would magnify that error.
  const Pack<T> rounded = mul_add(a * a, -math::log2_e<T>, math::round_magic<T>);
  const Pack<T> n = rounded - math::round_magic<T>;
  constexpr T ln2_short = 0x1.62E4p-1F;  // its products with n are exact
  const Pack<T> reduced = mul_add(n, -1.42860677e-6F, mul_add(-a, a, n * -ln2_short));
  const Pack<T> excess = math::expm1_near_zero(reduced);

  const Pack<T> product = 1 + (mul_add(excess, p, p) + excess);
  const Pack<T> tail = math::scale(product / mul_add(a, 2, 1), n);
  return select(x < 0, 2 - tail, tail);
}

// These two take over from the formulas of their names, in half the steps, and share the
// exponential where both are needed. The relative error is below 1e-7 (5 + x^2), much as the
// formulas', and results below 1e-38 may be zero.

/// Where the exponent of `gaussian` reaches -127, whose power is zero.
inline constexpr float gaussian_end = 13.27F;

template <VectorFloat T>
HWY_INLINE Pack<T> gaussian(Pack<T> x) {
  const Pack<T> a = math::at_most(abs(x), gaussian_end);
  const Pack<T> slope = a * (-math::log2_e<T> / 2);
  const Pack<T> rounded = mul_add(slope, a, math::round_magic<T>);
  // Fits 2^r on [-1/2, 1/2].
  return math::power_of_two(rounded) *
         math::polynomial(mul_add(slope, a, math::round_magic<T> - rounded), 1.0F, 0.693147004F,
                          0.240222424F, 0.0555073433F, 0.0096715074F, 0.0013264569F);
}

template <VectorFloat T>
HWY_INLINE Pack<T> normal_cdf(Pack<T> x) {
  const Pack<T> t = 4 / (4 + math::at_most(abs(x), gaussian_end));
  // Fits cdf(-a) exp(a^2 / 2) / t as a function of t, for a in [0, 13.3].
  const Pack<T> ratio =
      math::polynomial(t, 0.0998048931F, 0.0983968377F, 0.104565896F, 0.0298450198F, 0.208764628F,
                       -0.215648606F, 0.304543793F, -0.156803101F, 0.026530616F);
  const Pack<T> tail = (t * gaussian(x)) * ratio;
  return select(x < 0, tail, 1 - tail);
}

}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
