// exp, expm1 and the hyperbolic functions on vectors. Compiled once per target.

#if defined(EMBER_EXP_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBER_EXP_INL
#undef EMBER_EXP_INL
#else
#define EMBER_EXP_INL
#endif

#include "framework/backend/cpu/vector/math_common-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {

namespace math {

/// e^r - 1 for |r| <= 0.3468, a little over ln(2) / 2. The polynomials fit (e^r - 1 - r) / r^2.
template <class T>
HWY_INLINE Pack<T> expm1_near_zero(Pack<T> r) {
  if constexpr (std::same_as<T, float>) {
    return mul_add(
        polynomial(r, 0.49999997F, 0.166665435F, 0.0416672006F, 0.00836655404F, 0.00138825714F),
        r * r, r);
  } else {
    return mul_add(polynomial(r, 0.5, 0.16666666666666677, 0.041666666666666505,
                              0.00833333333332164, 0.001388888888896277, 0.00019841269886115243,
                              2.4801587172082066e-05, 2.755724420790406e-06, 2.7557402804088175e-07,
                              2.5109041905165133e-08, 2.0875343232491666e-09),
                   r * r, r);
  }
}

/// e^x as `2^n (1 + excess)`.
template <class T>
struct Exponential {
  Pack<T> rounded;  ///< `n + round_magic`
  Pack<T> n;
  Pack<T> excess;
};

template <class T>
HWY_INLINE Exponential<T> exponential(Pack<T> x) {
  const Pack<T> rounded = mul_add(x, log2_e<T>, round_magic<T>);
  const Pack<T> n = rounded - round_magic<T>;
  return {rounded, n, expm1_near_zero(mul_add(n, -ln2_lo<T>, mul_add(n, -ln2<T>, x)))};
}

/// e^x - 1 for |x| <= 80.
template <class T>
HWY_INLINE Pack<T> expm1_bounded(Pack<T> x) {
  const Exponential<T> e = exponential(x);
  const Pack<T> power = power_of_two(e.rounded);
  return mul_add(e.excess, power, power - 1);
}

/// e^x is infinite from the first on, and zero below the second.
template <class T>
inline constexpr T exp_overflow = by_type<T>(89, 710);
template <class T>
inline constexpr T exp_underflow = by_type<T>(-104, -746);

/// e^a / 2 for a >= 0, which is finite a little further than e^a.
template <class T>
HWY_INLINE Pack<T> half_exp(Pack<T> a) {
  const Exponential<T> e = exponential(at_most(a, exp_overflow<T> + 1));
  return scale(1 + e.excess, e.n - 1);
}

/// Fits (sinh a - a) / a^3 as a function of a^2 in [0, 1].
template <class T>
HWY_INLINE Pack<T> sinh_cubic(Pack<T> z) {
  if constexpr (std::same_as<T, float>) {
    return polynomial(z, 0.166667163F, 0.00833028276F, 0.000203722841F);
  } else {
    return polynomial(z, 0.16666666666666669, 0.008333333333333148, 0.00019841269841431997,
                      2.7557319157037713e-06, 2.5052123141446916e-08, 1.605725944964012e-10,
                      7.758757179675096e-13);
  }
}

}  // namespace math

template <VectorReal T>
HWY_INLINE Pack<T> exp(Pack<T> x) {
  // Masked scores are -inf, and common. They skip the underflow, which some processors take slowly.
  const Mask<T> vanishes = x < math::exp_underflow<T>;
  const auto e = math::exponential(select(vanishes, 0, math::at_most(x, math::exp_overflow<T>)));
  return select(vanishes, 0, math::scale(1 + e.excess, e.n));
}

template <VectorReal T>
HWY_INLINE Pack<T> expm1(Pack<T> x) {
  const auto e = math::exponential(math::at_least(math::at_most(x, math::exp_overflow<T>), -40));
  // Works on half the result, since 2^n can overflow where the result does not.
  const Pack<T> power = math::power_of_two(e.rounded - 1);
  const Pack<T> result = 2 * mul_add(e.excess, power, power - 0.5);
  return select(abs(x) < std::numeric_limits<T>::epsilon() / 4, x, result);
}

template <VectorReal T>
HWY_INLINE Pack<T> tanh(Pack<T> x) {
  const Pack<T> grown = math::expm1_bounded(2 * math::at_most(abs(x), 20));
  return copysign(grown / (grown + 2), x);
}

template <VectorReal T>
HWY_INLINE Pack<T> sinh(Pack<T> x) {
  const Pack<T> a = abs(x);
  const Pack<T> near_zero = mul_add(a * a * math::sinh_cubic(a * a), a, a);
  const Pack<T> half = math::half_exp(a);
  return copysign(select(a < 1, near_zero, half - 0.25 / half), x);
}

template <VectorReal T>
HWY_INLINE Pack<T> cosh(Pack<T> x) {
  const Pack<T> half = math::half_exp(abs(x));
  return half + 0.25 / half;
}

}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
