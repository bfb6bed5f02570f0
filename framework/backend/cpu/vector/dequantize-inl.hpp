// Loads 8-bit weights as a vector of floats. Compiled once per target.

#if defined(EMBER_DEQUANTIZE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBER_DEQUANTIZE_INL
#undef EMBER_DEQUANTIZE_INL
#else
#define EMBER_DEQUANTIZE_INL
#endif

#include <cstdint>

#include "framework/backend/cpu/vector/pack-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {

/// The codes themselves, from 0 to 255.
HWY_INLINE Pack<float> load_codes(const std::uint8_t* from) {
  using Floats = Pack<float>::Tag;
  const auto codes = hn::LoadU(hn::Rebind<std::uint8_t, Floats>(), from);
  return hn::ConvertTo(Floats(), hn::PromoteTo(hn::RebindToSigned<Floats>(), codes));
}

/// `code * scale + offset` for `count` codes. Spare lanes hold the offset.
HWY_INLINE Pack<float> load_dequantized(const std::uint8_t* from, std::int64_t count,
                                        Pack<float> scale, Pack<float> offset) {
  if (HWY_LIKELY(count >= Pack<float>::lanes)) return mul_add(load_codes(from), scale, offset);
  HWY_ALIGN std::uint8_t lanes[Pack<float>::lanes] = {};
  for (std::int64_t i = 0; i < count; ++i) lanes[i] = from[i];
  return mul_add(load_codes(lanes), scale, offset);
}

}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
