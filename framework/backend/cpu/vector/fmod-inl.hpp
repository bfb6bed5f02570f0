// The exact remainder on vectors. Compiled once per target.

#if defined(EMBER_FMOD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBER_FMOD_INL
#undef EMBER_FMOD_INL
#else
#define EMBER_FMOD_INL
#endif

#include "framework/backend/cpu/vector/math_common-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {

/// While whole numbers are exact, the rounded quotient is right or one too large, and either way
/// one fused step gives an exact remainder.
template <VectorReal T>
HWY_INLINE Pack<T> fmod(Pack<T> a, Pack<T> b) {
  const Pack<T> divisor = abs(b);
  const Pack<T> quotient = trunc(abs(a) / divisor);
  const Pack<T> rest = mul_add(-quotient, divisor, abs(a));
  const Pack<T> result = copysign(select(rest < 0, rest + divisor, rest), a);
  const Mask<T> rare = quotient >= 1 / std::numeric_limits<T>::epsilon() || isinf(b);
  return math::with_scalar_fallback(rare, result, [](T x, T y) { return std::fmod(x, y); }, a, b);
}

}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
