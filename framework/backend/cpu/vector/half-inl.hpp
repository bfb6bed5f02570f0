// Moves vectors of floats to and from 16-bit floats in memory, with the same bits as the
// conversions of core/half.hpp. Compiled once per target.

#if defined(EMBER_HALF_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBER_HALF_INL
#undef EMBER_HALF_INL
#else
#define EMBER_HALF_INL
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>

#include "framework/core/half.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

namespace halves {

using Floats = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Floats>;
using Codes = hn::Rebind<std::uint16_t, Floats>;

#if HWY_TARGET == HWY_SCALAR

template <class S>
HWY_INLINE hn::Vec<Floats> load(const S* from) {
  return hn::Set(Floats(), static_cast<float>(*from));
}

template <class S>
HWY_INLINE void store(hn::Vec<Floats> value, S* to) {
  *to = S(hn::GetLane(value));
}

#else

using Binary16s = hn::Rebind<hwy::float16_t, Floats>;

/// The bit of a float that makes a NaN quiet.
inline constexpr std::uint32_t quiet_bit = 0x00400000;

HWY_INLINE hn::Vec<Floats> decode(Float16 /*format*/, hn::Vec<Codes> codes) {
  const auto value = hn::PromoteTo(Floats(), hn::BitCast(Binary16s(), codes));
  // The processor makes a signalling NaN quiet, which is undone here.
  const auto added =
      hn::AndNot(hn::ShiftLeft<13>(hn::PromoteTo(Words(), codes)), hn::Set(Words(), quiet_bit));
  return hn::Xor(value, hn::IfThenZeroElse(hn::Eq(value, value), hn::BitCast(Floats(), added)));
}

HWY_INLINE hn::Vec<Codes> encode(Float16 /*format*/, hn::Vec<Floats> value) {
  const auto no_payload = hn::And(value, hn::BitCast(Floats(), hn::Set(Words(), 0xFF800000)));
  const auto nan = hn::Or(no_payload, hn::BitCast(Floats(), hn::Set(Words(), quiet_bit)));
  const auto narrow = hn::DemoteTo(Binary16s(), hn::IfThenElse(hn::Eq(value, value), value, nan));
  return hn::BitCast(Codes(), narrow);
}

HWY_INLINE hn::Vec<Floats> decode(BFloat16 /*format*/, hn::Vec<Codes> codes) {
  return hn::BitCast(Floats(), hn::ShiftLeft<16>(hn::PromoteTo(Words(), codes)));
}

/// Rounds to nearest even, where Highway's own demotion truncates.
HWY_INLINE hn::Vec<Codes> encode(BFloat16 /*format*/, hn::Vec<Floats> value) {
  const auto bits = hn::BitCast(Words(), value);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(Words(), 1));
  const auto rounded = hn::Add(bits, hn::Add(odd, hn::Set(Words(), 0x7FFF)));
  const auto is_number = hn::RebindMask(Words(), hn::Eq(value, value));
  const auto kept = hn::IfThenElse(is_number, rounded, hn::Or(bits, hn::Set(Words(), quiet_bit)));
  if constexpr (HWY_TARGET == HWY_AVX3) {  // where one permutation picks the upper halves
    const hn::Repartition<std::uint16_t, Floats> all;
    return hn::LowerHalf(Codes(),
                         hn::ConcatOdd(all, hn::BitCast(all, kept), hn::BitCast(all, kept)));
  } else {
    return hn::DemoteTo(Codes(),
                        hn::BitCast(hn::RebindToSigned<Floats>(), hn::ShiftRight<16>(kept)));
  }
}

template <class S>
HWY_INLINE hn::Vec<Floats> load(const S* from) {
  return decode(S(), hn::LoadU(Codes(), &from->bits));
}

template <class S>
HWY_INLINE void store(hn::Vec<Floats> value, S* to) {
  hn::StoreU(encode(S(), value), Codes(), &to->bits);
}

// The first `count` lanes, for a target whose masks keep the other addresses untouched.

template <class S>
HWY_INLINE hn::Vec<Floats> load(const S* from, std::size_t count) {
  return decode(S(), hn::MaskedLoad(hn::FirstN(Codes(), count), Codes(), &from->bits));
}

template <class S>
HWY_INLINE void store(hn::Vec<Floats> value, S* to, std::size_t count) {
  hn::BlendedStore(encode(S(), value), hn::FirstN(Codes(), count), Codes(), &to->bits);
}

#endif

}  // namespace halves
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
