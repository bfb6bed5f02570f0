// Interleaves and deinterleaves pairs of vectors. Compiled once per target.

#if defined(EMBER_INTERLEAVE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBER_INTERLEAVE_INL
#undef EMBER_INTERLEAVE_INL
#else
#define EMBER_INTERLEAVE_INL
#endif

#include "framework/backend/cpu/vector/pack-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {

template <class T>
struct Pair {
  Pack<T> first;
  Pack<T> second;
};

/// The even and the odd elements of two consecutive vectors.
template <class T>
HWY_INLINE Pair<T> deinterleave(Pack<T> low, Pack<T> high) {
#if HWY_TARGET == HWY_SCALAR
  return {low, high};
#else
  const typename Pack<T>::Tag tag;
  return {hn::ConcatEven(tag, high.raw, low.raw), hn::ConcatOdd(tag, high.raw, low.raw)};
#endif
}

/// The reverse of `deinterleave`.
template <class T>
HWY_INLINE Pair<T> interleave(Pack<T> even, Pack<T> odd) {
#if HWY_TARGET == HWY_SCALAR
  return {even, odd};
#else
  const typename Pack<T>::Tag tag;
  const hn::RebindToSigned<decltype(tag)> integers;
  const auto low = hn::IndicesFromVec(tag, hn::ShiftRight<1>(hn::Iota(integers, 0)));
  const auto high = hn::IndicesFromVec(tag, hn::ShiftRight<1>(hn::Iota(integers, Pack<T>::lanes)));
  return {hn::OddEven(hn::TableLookupLanes(odd.raw, low), hn::TableLookupLanes(even.raw, low)),
          hn::OddEven(hn::TableLookupLanes(odd.raw, high), hn::TableLookupLanes(even.raw, high))};
#endif
}

}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
