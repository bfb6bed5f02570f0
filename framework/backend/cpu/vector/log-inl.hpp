// The logarithms on vectors. Compiled once per target.

#if defined(EMBER_LOG_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBER_LOG_INL
#undef EMBER_LOG_INL
#else
#define EMBER_LOG_INL
#endif

#include "framework/backend/cpu/vector/math_common-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {

namespace math {

/// A number as `2^exponent (1 + excess)`, with `1 + excess` between sqrt(1/2) and sqrt(2).
template <class T>
struct Factored {
  Pack<T> exponent;
  Pack<T> excess;
};

/// Factors a positive normal number.
template <class T>
HWY_INLINE Factored<T> factor_normal(Pack<T> x) {
  const auto one = to_bits(Pack<T>(1));
  const auto moved = hn::Add(to_bits(x), hn::Sub(one, to_bits(Pack<T>(0.7071067811865476))));
  const auto biased = hn::ShiftRight<fraction_bits<T>>(moved);
  const auto significand =
      hn::Sub(hn::Add(to_bits(x), one), hn::ShiftLeft<fraction_bits<T>>(biased));
  const Pack<T> rounded = from_bits<T>(hn::Or(biased, to_bits(Pack<T>(round_magic<T>))));
  return {rounded - (round_magic<T> + exponent_bias<T>), from_bits<T>(significand) - 1};
}

template <class T>
HWY_INLINE Factored<T> factor(Pack<T> x) {
  const Mask<T> subnormal = x < std::numeric_limits<T>::min();
  const Factored<T> parts = factor_normal(select(subnormal, x * 0x1p60, x));
  return {parts.exponent - select(subnormal, 60, 0), parts.excess};
}

/// log(1 + f) for the excess of a Factored. With s = f / (2 + f) that is 2 atanh(s), and 2s is
/// f - sf. The polynomials fit (2 atanh(s) - 2s) / s^3 as a function of s^2 in [0, 0.02944].
template <class T>
HWY_INLINE Pack<T> log1p_near_zero(Pack<T> f) {
  const Pack<T> s = f / (2 + f);
  const Pack<T> z = s * s;
  if constexpr (std::same_as<T, float>) {
    return mul_add(mul_add(polynomial(z, 0.666667759F, 0.399775803F, 0.298709244F), z, -f), s, f);
  } else {
    return mul_add(mul_add(polynomial(z, 0.6666666666666734, 0.39999999999414587,
                                      0.2857142874241585, 0.22222198569822504, 0.18183564520642612,
                                      0.1531404509083251, 0.14796009268975474),
                           z, -f),
                   s, f);
  }
}

/// `exponent * ln 2 + rest`
template <class T>
HWY_INLINE Pack<T> add_exponent_ln2(Pack<T> exponent, Pack<T> rest) {
  return mul_add(exponent, ln2<T>, mul_add(exponent, ln2_lo<T>, rest));
}

/// Completes a logarithm that is right where x is positive and finite.
template <class T>
HWY_INLINE Pack<T> with_log_edges(Pack<T> x, Pack<T> logarithm) {
  const Pack<T> outside = select(x == 0, -infinity<T>, nan<T>);
  return select(x > 0, select(x < infinity<T>, logarithm, x), outside);
}

}  // namespace math

template <VectorReal T>
HWY_INLINE Pack<T> log(Pack<T> x) {
  const auto [exponent, excess] = math::factor(x);
  return math::with_log_edges(x, math::add_exponent_ln2(exponent, math::log1p_near_zero(excess)));
}

template <VectorReal T>
HWY_INLINE Pack<T> log2(Pack<T> x) {
  const auto [exponent, excess] = math::factor(x);
  return math::with_log_edges(x, mul_add(math::log1p_near_zero(excess), math::log2_e<T>, exponent));
}

template <VectorReal T>
HWY_INLINE Pack<T> log10(Pack<T> x) {
  constexpr T log10_2_lo = math::by_type<T>(-1.4320989e-8F, -2.8037281277851704e-18);
  const auto [exponent, excess] = math::factor(x);
  const Pack<T> rest =
      mul_add(math::log1p_near_zero(excess), 0.4342944819032518, exponent * log10_2_lo);
  return math::with_log_edges(x, mul_add(exponent, 0.3010299956639812, rest));
}

template <VectorReal T>
HWY_INLINE Pack<T> log1p(Pack<T> x) {
  const Pack<T> sum = 1 + x;
  const auto [exponent, excess] = math::factor_normal(sum);
  const Pack<T> lost = (x - (sum - 1)) / sum;  // what rounding the sum took from its logarithm
  const Pack<T> result = math::add_exponent_ln2(exponent, math::log1p_near_zero(excess) + lost);
  return copysign(math::with_log_edges(sum, result), x);
}

}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
