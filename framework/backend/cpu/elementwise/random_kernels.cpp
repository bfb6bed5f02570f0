// formulas/random.hpp on vectors, with a block of Philox in each 64-bit lane. Uniform numbers have
// the same bits as there, and normal ones differ by the rounding of log, sin and cos.

#include "framework/backend/cpu/elementwise/random_kernels.hpp"

#include <algorithm>

#include "framework/backend/formulas/random.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/elementwise/random_kernels.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/vector/interleave-inl.hpp"
#include "framework/backend/cpu/vector/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

template <class T>
constexpr auto per_block = static_cast<std::int64_t>(RandomBlock<T>().size());

#if HWY_TARGET == HWY_SCALAR

template <class S, class T>
void draw(bool is_normal, RandomState state, std::uint64_t block, T a, T b, S* out,
          std::int64_t count) {
  for (std::int64_t i = 0; i < count; i += per_block<T>, ++block) {
    const auto drawn = is_normal ? normal_block<T>(state, block) : uniform_block<T>(state, block);
    for (std::int64_t k = 0; k < std::min(per_block<T>, count - i); ++k)
      out[i + k] = is_normal ? scale_normal<S>(drawn[k], a, b) : scale_uniform<S>(drawn[k], a, b);
  }
}

#else

using BlocksTag = hn::ScalableTag<std::uint64_t>;
using WordsTag = hn::ScalableTag<std::uint32_t>;
using Blocks = hn::Vec<BlocksTag>;

/// Of the low halves of the lanes.
HWY_INLINE Blocks wide_product(Blocks words, std::uint32_t multiplier) {
  return hn::MulEven(hn::BitCast(WordsTag(), words), hn::Set(WordsTag(), multiplier));
}

/// `joined`, of the low halves of the lanes.
HWY_INLINE Blocks joined_words(Blocks high, Blocks low) {
  return hn::Or(hn::ShiftLeft<32>(high), hn::And(low, hn::Set(BlocksTag(), 0xFFFFFFFF)));
}

/// `uniform_block` of consecutive blocks: the numbers at even places, and those at odd ones.
template <class T>
HWY_INLINE Pair<T> uniform_pairs(RandomState state, std::uint64_t first_block) {
  // Each word is the low half of its lane. Nothing reads the high half.
  const BlocksTag tag;
  Blocks word0 = hn::Add(hn::Iota(tag, 0), hn::Set(tag, first_block));
  Blocks word1 = hn::ShiftRight<32>(word0);
  Blocks word2 = hn::Set(tag, state.draws);
  Blocks word3 = hn::ShiftRight<32>(word2);
  std::uint64_t key0 = state.seed;
  std::uint64_t key1 = state.seed >> 32;
#pragma GCC unroll 10
  for (int round = 0; round < philox_rounds; ++round) {
    const Blocks first = wide_product(word0, philox_multiplier0);
    const Blocks second = wide_product(word2, philox_multiplier1);
    word0 = hn::Xor(hn::ShiftRight<32>(second), hn::Xor(word1, hn::Set(tag, key0)));
    word1 = second;
    word2 = hn::Xor(hn::ShiftRight<32>(first), hn::Xor(word3, hn::Set(tag, key1)));
    word3 = first;
    key0 += philox_key_step0;
    key1 += philox_key_step1;
  }

  // Floats take one word each, and the low half of a lane comes first.
  constexpr bool is_float = std::same_as<T, float>;
  const Blocks even = is_float ? joined_words(word2, word0) : joined_words(word0, word1);
  const Blocks odd = is_float ? joined_words(word3, word1) : joined_words(word2, word3);
  constexpr int spare_bits = 8 * sizeof(T) - std::numeric_limits<T>::digits;
  constexpr T unit = std::numeric_limits<T>::epsilon() / 2;
  const typename Pack<T>::Tag floats;
  const typename Pack<T>::BitsTag bits;
  const hn::RebindToSigned<decltype(floats)> integers;
  const auto whole_even =
      hn::BitCast(integers, hn::ShiftRight<spare_bits>(hn::BitCast(bits, even)));
  const auto whole_odd = hn::BitCast(integers, hn::ShiftRight<spare_bits>(hn::BitCast(bits, odd)));
  return {Pack<T>(hn::ConvertTo(floats, whole_even)) * unit,
          Pack<T>(hn::ConvertTo(floats, whole_odd)) * unit};
}

template <class T>
HWY_INLINE Pair<T> box_muller(Pair<T> uniform) {
  const Pack<T> radius = sqrt(-2 * log(1 - uniform.first));
  const auto angle = math::reduce_angle(2 * std::numbers::pi_v<T> * uniform.second);
  return {radius * math::sine<T>({angle.rounded + 1, angle.rest}), radius * math::sine(angle)};
}

/// `scale_normal` or `scale_uniform`, and a store of up to `count` elements.
template <class S, class T>
HWY_INLINE void store_scaled(bool is_normal, Pack<T> drawn, T a, T b, S* out, std::int64_t count) {
  if (is_normal) return store(a + b * drawn, out, count);
  Pack<T> value = a + (b - a) * drawn;
  if constexpr (!std::same_as<S, T>) {
    store(value, out, count);
    value = load(out, count);
  }
  store(select(value < b, value, a), out, count);
}

template <class S, class T>
void draw(bool is_normal, RandomState state, std::uint64_t block, T a, T b, S* out,
          std::int64_t count) {
  constexpr std::int64_t lanes = Pack<T>::lanes;
  for (std::int64_t i = 0; i < count; i += 2 * lanes, block += 2 * lanes / per_block<T>) {
    Pair<T> drawn = uniform_pairs<T>(state, block);
    if (is_normal) drawn = box_muller(drawn);
    const Pair<T> ordered = interleave(drawn.first, drawn.second);
    store_scaled(is_normal, ordered.first, a, b, out + i, count - i);
    if (count - i > lanes)
      store_scaled(is_normal, ordered.second, a, b, out + i + lanes, count - i - lanes);
  }
}

#endif

void draw_range(const Distribution& distribution, RandomState state, const Tensor& out,
                std::int64_t begin, std::int64_t end) {
  dispatch_floating("random", out.dtype(), [&]<class S>() {
    using T = Widened<S>;
    draw(distribution.kind == Distribution::Kind::normal, state,
         static_cast<std::uint64_t>((distribution.first + begin) / per_block<T>),
         distribution.a.to<T>(), distribution.b.to<T>(), out.data<S>() + begin, end - begin);
  });
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

void draw_floats(const Distribution& distribution, RandomState state, const Tensor& out,
                 std::int64_t begin, std::int64_t end) {
  EMBER_FOR_TARGET(draw_range)(distribution, state, out, begin, end);
}

}  // namespace ember::detail::cpu
#endif
