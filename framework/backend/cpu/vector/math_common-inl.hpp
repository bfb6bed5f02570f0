// The building blocks of the vector math functions. Compiled once per target.

#if defined(EMBER_MATH_COMMON_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBER_MATH_COMMON_INL
#undef EMBER_MATH_COMMON_INL
#else
#define EMBER_MATH_COMMON_INL
#endif

#include "framework/backend/cpu/vector/pack-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {

/// The lane types with vector math. It relies on a fused `mul_add`, which the scalar target lacks.
template <class T>
concept VectorReal = std::floating_point<T> && !is_scalar_target;

template <class T>
concept VectorFloat = VectorReal<T> && std::same_as<T, float>;

namespace math {

template <class T>
inline constexpr T infinity = std::numeric_limits<T>::infinity();
template <class T>
inline constexpr T nan = std::numeric_limits<T>::quiet_NaN();
template <class T>
inline constexpr int fraction_bits = std::numeric_limits<T>::digits - 1;
template <class T>
inline constexpr int exponent_bias = std::numeric_limits<T>::max_exponent - 1;

/// The magic number: adding it to a small number rounds that to an integer, which ends up in the
/// sum's last bits.
template <class T>
inline constexpr T round_magic = T{1.5} / std::numeric_limits<T>::epsilon();

template <class T>
constexpr T by_type(float narrow, double wide) {
  return std::same_as<T, float> ? T(narrow) : T(wide);
}

/// ln 2, as the nearest T and what is left.
template <class T>
inline constexpr T ln2 = T(0.6931471805599453);
template <class T>
inline constexpr T ln2_lo = by_type<T>(-1.90465421e-9F, 2.3190468138462996e-17);
template <class T>
inline constexpr T log2_e = T(1.4426950408889634);

/// `first + second x + third x^2 + ...`, two terms a step. That halves the chain of dependent
/// operations, which is what limits the speed.
template <class T, class... Rest>
HWY_INLINE Pack<T> polynomial(Pack<T> x, T first, T second, Rest... rest) {
  const Pack<T> pair = mul_add(x, second, first);
  if constexpr (sizeof...(Rest) == 0) {
    return pair;
  } else if constexpr (sizeof...(Rest) == 1) {
    return mul_add(x * x, rest..., pair);
  } else {
    return mul_add(x * x, polynomial(x, rest...), pair);
  }
}

// These keep a NaN in x. On x86 that takes one instruction, which then gives its second operand.

template <class T>
HWY_INLINE Pack<T> at_most(Pack<T> x, PackArg<T> limit) {
  return HWY_ARCH_X86 ? Pack<T>(hn::Min(limit.raw, x.raw)) : select(x > limit, limit, x);
}

template <class T>
HWY_INLINE Pack<T> at_least(Pack<T> x, PackArg<T> limit) {
  return HWY_ARCH_X86 ? Pack<T>(hn::Max(limit.raw, x.raw)) : select(x < limit, limit, x);
}

/// Negates the lanes of `x` where `sign` has its sign bit set.
template <class T>
HWY_INLINE Pack<T> times_sign(Pack<T> x, Pack<T> sign) {
  return hn::Xor(x.raw, hn::And(sign.raw, hn::SignBit(typename Pack<T>::Tag())));
}

/// 2^n, given `n + round_magic`, for a whole n in the range of normal numbers.
template <class T>
HWY_INLINE Pack<T> power_of_two(Pack<T> rounded) {
  const auto exponent = hn::ShiftLeft<fraction_bits<T>>(to_bits(rounded));
  return from_bits<T>(hn::Add(exponent, to_bits(Pack<T>(1))));
}

/// `x * 2^n` for x near 1 and a whole n of up to twice the exponent's range, rounded once.
template <class T>
HWY_INLINE Pack<T> scale(Pack<T> x, Pack<T> n) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (std::same_as<T, float>) {
    return decltype(x.raw){_mm512_maskz_scalef_ps(0xFFFF, x.raw.raw, n.raw.raw)};
  } else {
    return decltype(x.raw){_mm512_maskz_scalef_pd(0xFF, x.raw.raw, n.raw.raw)};
  }
#else
  const Pack<T> half = mul_add(n, 0.5, round_magic<T>);
  const Pack<T> other_half = n - (half - round_magic<T>)+round_magic<T>;
  return x * power_of_two(half) * power_of_two(other_half);
#endif
}

template <class Function, class T, class... Rest>
HWY_NOINLINE void replace_lanes(Pack<T>& result, Mask<T> rare, Function function, Rest... x) {
  result = select(rare, lanewise(function, x...), result);
}

/// `result`, but for the rare lanes, which get a scalar function of `x...` from code out of line.
template <class Function, class T, class... Rest>
HWY_INLINE Pack<T> with_scalar_fallback(Mask<T> rare, Pack<T> result, Function function,
                                        Rest... x) {
  if (HWY_LIKELY(!any(rare))) return result;
  Pack<T> replaced = result;
  replace_lanes(replaced, rare, function, x...);
  return replaced;
}

}  // namespace math

}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
