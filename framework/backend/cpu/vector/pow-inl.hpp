// pow on vectors of floats. Compiled once per target.

#if defined(EMBER_POW_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBER_POW_INL
#undef EMBER_POW_INL
#else
#define EMBER_POW_INL
#endif

#include "framework/backend/cpu/vector/exp-inl.hpp"
#include "framework/backend/cpu/vector/log-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {

namespace math {

/// `(2^exponent (1 + excess))^power`. It takes doubles, because the exponential magnifies the
/// logarithm's error up to a hundredfold, but is only as accurate as a float needs.
template <class T>
HWY_INLINE Pack<T> raise(Pack<T> exponent, Pack<T> excess, Pack<T> power) {
  const Pack<T> s = excess / (2 + excess);
  // Fits log2((1 + s) / (1 - s)) / s as a function of s^2 in [0, 0.02944].
  const Pack<T> slope = polynomial(s * s, 2.8853900817901508, 0.96179667327437, 0.5770835962246729,
                                   0.4116721138845366, 0.3407402961660109);
  const Pack<T> log2_result = at_least(at_most(power * mul_add(slope, s, exponent), 200), -200);
  const Pack<T> rounded = log2_result + round_magic<T>;
  const Pack<T> r = log2_result - (rounded - round_magic<T>);
  // Fits 2^r on [-1/2, 1/2].
  return power_of_two(rounded) * polynomial(r, 1.0, 0.6931472028430292, 0.2402264791571606,
                                            0.05550332497708598, 0.009618437158612866,
                                            0.0013398864697842052, 0.00015353403920736534);
}

/// Highway's scalar target declares no UpperHalf or Combine, so they are found by their arguments.
template <class T>
HWY_INLINE Pack<T> raise_in_halves(Factored<T> base, Pack<T> power) {
  using Wide = Pack<double>;
  const hn::Half<typename Pack<T>::Tag> half;
  const Wide::Tag wide;
  const Wide low = raise<double>(hn::PromoteTo(wide, hn::LowerHalf(half, base.exponent.raw)),
                                 hn::PromoteTo(wide, hn::LowerHalf(half, base.excess.raw)),
                                 hn::PromoteTo(wide, hn::LowerHalf(half, power.raw)));
  const Wide high = raise<double>(hn::PromoteTo(wide, UpperHalf(half, base.exponent.raw)),
                                  hn::PromoteTo(wide, UpperHalf(half, base.excess.raw)),
                                  hn::PromoteTo(wide, UpperHalf(half, power.raw)));
  return Combine(typename Pack<T>::Tag(), hn::DemoteTo(half, high.raw),
                 hn::DemoteTo(half, low.raw));
}

}  // namespace math

template <VectorFloat T>
HWY_INLINE Pack<T> pow(Pack<T> a, Pack<T> b) {
  // A shortcut past the special cases, with the same bits.
  const Mask<T> ordinary = a >= std::numeric_limits<T>::min() && a + abs(b) < math::infinity<T>;
  if (!any(!ordinary)) return math::raise_in_halves(math::factor_normal(a), b);

  const auto [exponent, excess] = math::factor(abs(a));
  const Pack<T> magnitude =
      math::raise_in_halves({math::with_log_edges(abs(a), exponent), excess}, b);
  const Mask<T> whole = trunc(b) == b;
  const Mask<T> odd = whole && trunc(b * 0.5F) != b * 0.5F;
  const Mask<T> imaginary = a < 0 && !isinf(a) && !whole;
  const Mask<T> unit = b == 0 || a == 1 || (a == -1 && isinf(b));
  const Pack<T> real = select(odd, copysign(magnitude, a), magnitude);
  // Which operand's NaN comes through depends on the order that the compiler gives them.
  return select(unit, 1, select(imaginary || isnan(real), math::nan<T>, real));
}

/// `|x|^order` for a finite order other than 0. Its error is about `2 + |order|` ULP, which a
/// norm's root divides by the order again.
template <class T>
HWY_INLINE Pack<T> norm_term(Pack<T> x, T order) {
  if constexpr (is_scalar_target) {
    return std::pow(std::abs(hn::GetLane(x.raw)), order);
  } else {
    // The result's log2 is in two parts, and the larger is exact.
    const auto [exponent, excess] = math::factor(abs(x));
    const Pack<T> coarse = math::with_log_edges(abs(x), exponent) * order;
    const Pack<T> fine = math::log1p_near_zero(excess) * math::log2_e<T> * order;
    const Pack<T> n = round(coarse + fine);
    const Pack<T> rest = mul_add(exponent, order, -n) + fine;
    const Pack<T> power = math::scale(1 + math::expm1_near_zero(rest * math::ln2<T>), n);
    constexpr T far = T{1.5} * math::exponent_bias<T>;
    return select(n > far, math::infinity<T>, select(n < -far, 0, power));
  }
}

}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
