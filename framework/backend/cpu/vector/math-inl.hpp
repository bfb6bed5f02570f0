// The C library's functions on Packs, with its results at zeros, infinities and NaN, and within
// 4 ULP elsewhere. A lane's result never depends on its neighbours. Compiled once per target.
//
// The polynomials in this folder are minimax fits by the Remez exchange, weighted by their effect
// on the function's relative error. tests/tools/ulp_sweep.cpp measures what comes of them.

#if defined(EMBER_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBER_MATH_INL
#undef EMBER_MATH_INL
#else
#define EMBER_MATH_INL
#endif

#include "framework/backend/cpu/vector/erf-inl.hpp"
#include "framework/backend/cpu/vector/exp-inl.hpp"
#include "framework/backend/cpu/vector/fmod-inl.hpp"
#include "framework/backend/cpu/vector/log-inl.hpp"
#include "framework/backend/cpu/vector/pow-inl.hpp"
#include "framework/backend/cpu/vector/trig-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {

// Where there is no vector overload for the type or the target, the C library takes each lane.

#define EMBER_FROM_C(name)                                      \
  template <class T>                                            \
  HWY_INLINE Pack<T> name(Pack<T> x) {                          \
    return lanewise([](T lane) { return std::name(lane); }, x); \
  }
EMBER_FROM_C(exp)
EMBER_FROM_C(expm1)
EMBER_FROM_C(tanh)
EMBER_FROM_C(log)
EMBER_FROM_C(log1p)
EMBER_FROM_C(log2)
EMBER_FROM_C(log10)
EMBER_FROM_C(sin)
EMBER_FROM_C(cos)
EMBER_FROM_C(tan)
EMBER_FROM_C(asin)
EMBER_FROM_C(acos)
EMBER_FROM_C(atan)
EMBER_FROM_C(sinh)
EMBER_FROM_C(cosh)
EMBER_FROM_C(erf)
EMBER_FROM_C(erfc)
#undef EMBER_FROM_C

#define EMBER_FROM_C(name)                                           \
  template <class T>                                                 \
  HWY_INLINE Pack<T> name(Pack<T> a, Pack<T> b) {                    \
    return lanewise([](T x, T y) { return std::name(x, y); }, a, b); \
  }
EMBER_FROM_C(pow)
EMBER_FROM_C(atan2)
EMBER_FROM_C(fmod)
#undef EMBER_FROM_C

}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
