// The instructions of AVX512-BF16 and AMX, which Highway 1.0.3 lacks. Only code that has asked
// `bfloat16_unit` may reach them. All flush denormals to zero. Compiled once per target.
//
// They are written in assembly because their intrinsics need a target attribute of their own, and
// could not be inlined into the kernels that all AVX-512 processors share.

#if defined(EMBER_BFLOAT16_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBER_BFLOAT16_INL
#undef EMBER_BFLOAT16_INL
#else
#define EMBER_BFLOAT16_INL
#endif

#include "framework/backend/cpu/vector/pack-inl.hpp"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {

/// Each lane of `a` and `b` holds two bfloat16s. Both products are added to that lane of `sums`.
HWY_INLINE Pack<float> dot_pairs(Pack<float> a, Pack<float> b, Pack<float> sums) {
  __m512 result = sums.raw.raw;
  asm("vdpbf16ps %2, %1, %0" : "+v"(result) : "v"(a.raw.raw), "v"(b.raw.raw));
  return hn::Vec512<float>{result};
}

/// Rounds as `store` does, in one instruction.
HWY_INLINE void store_flushed(Pack<float> value, BFloat16* to, std::int64_t count) {
  hn::Vec<halves::Codes> codes;
  asm("vcvtneps2bf16 %1, %0" : "=v"(codes.raw) : "v"(value.raw.raw));
  if (HWY_LIKELY(count >= Pack<float>::lanes)) return hn::StoreU(codes, halves::Codes(), &to->bits);
  const auto wanted = hn::FirstN(halves::Codes(), static_cast<std::size_t>(count));
  hn::BlendedStore(codes, wanted, halves::Codes(), &to->bits);
}

// AMX has eight tile registers. Here each has this many rows, of as many floats or pairs.
inline constexpr std::int64_t tile_side = 16;

/// Lets the thread use them while it lives.
class ConfiguredTiles {
 public:
  ConfiguredTiles() {
    struct Shapes {
      std::uint8_t palette = 1;
      std::uint8_t reserved[15] = {};
      std::uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      std::uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    };
    static constexpr Shapes shapes;
    asm volatile("ldtilecfg %0" : : "m"(shapes));
  }
  ConfiguredTiles(const ConfiguredTiles&) = delete;
  ConfiguredTiles& operator=(const ConfiguredTiles&) = delete;
  ~ConfiguredTiles() { asm volatile("tilerelease"); }
};

// Strides count 32-bit elements.

template <int tile>
HWY_INLINE void zero_tile() {
  asm volatile("tilezero %%tmm%c0" : : "i"(tile));
}

template <int tile>
HWY_INLINE void load_tile(const void* from, std::int64_t stride) {
  asm volatile("tileloadd (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(stride), "i"(tile) : "memory");
}

/// The same for what should not stay in L1.
template <int tile>
HWY_INLINE void stream_tile(const void* from, std::int64_t stride) {
  asm volatile("tileloaddt1 (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(stride), "i"(tile) : "memory");
}

template <int tile>
HWY_INLINE void store_tile(void* to, std::int64_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,4)" : : "r"(to), "r"(stride), "i"(tile) : "memory");
}

/// `sums += a @ b`, where `a` and `b` hold pairs.
template <int sums, int a, int b>
HWY_INLINE void multiply_tiles() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(sums), "i"(a), "i"(b));
}

}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
