// The C library's transcendental functions on Packs. Compiled once per target.

#if defined(EMBER_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBER_MATH_INL
#undef EMBER_MATH_INL
#else
#define EMBER_MATH_INL
#endif

#include "framework/backend/cpu/pack-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {

template <class T>
HWY_INLINE Pack<T> exp(Pack<T> x) {
  return lanewise([](T lane) { return std::exp(lane); }, x);
}

template <class T>
HWY_INLINE Pack<T> expm1(Pack<T> x) {
  return lanewise([](T lane) { return std::expm1(lane); }, x);
}

template <class T>
HWY_INLINE Pack<T> log(Pack<T> x) {
  return lanewise([](T lane) { return std::log(lane); }, x);
}

template <class T>
HWY_INLINE Pack<T> log1p(Pack<T> x) {
  return lanewise([](T lane) { return std::log1p(lane); }, x);
}

template <class T>
HWY_INLINE Pack<T> log2(Pack<T> x) {
  return lanewise([](T lane) { return std::log2(lane); }, x);
}

template <class T>
HWY_INLINE Pack<T> sin(Pack<T> x) {
  return lanewise([](T lane) { return std::sin(lane); }, x);
}

template <class T>
HWY_INLINE Pack<T> cos(Pack<T> x) {
  return lanewise([](T lane) { return std::cos(lane); }, x);
}

template <class T>
HWY_INLINE Pack<T> tan(Pack<T> x) {
  return lanewise([](T lane) { return std::tan(lane); }, x);
}

template <class T>
HWY_INLINE Pack<T> tanh(Pack<T> x) {
  return lanewise([](T lane) { return std::tanh(lane); }, x);
}

template <class T>
HWY_INLINE Pack<T> erf(Pack<T> x) {
  return lanewise([](T lane) { return std::erf(lane); }, x);
}

template <class T>
HWY_INLINE Pack<T> erfc(Pack<T> x) {
  return lanewise([](T lane) { return std::erfc(lane); }, x);
}

template <class T>
HWY_INLINE Pack<T> pow(Pack<T> a, Pack<T> b) {
  return lanewise([](T x, T y) { return std::pow(x, y); }, a, b);
}

template <class T>
HWY_INLINE Pack<T> atan2(Pack<T> a, Pack<T> b) {
  return lanewise([](T x, T y) { return std::atan2(x, y); }, a, b);
}

template <class T>
HWY_INLINE Pack<T> fmod(Pack<T> a, Pack<T> b) {
  return lanewise([](T x, T y) { return std::fmod(x, y); }, a, b);
}

}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
