// Products of bfloat16 on AMX. Four tile registers hold a square of 32 x 32 sums, and each step
// adds 16 pairs along k to them. A sliver of `a` stays in L1 while the panels of `b` stream from
// L2.

#if defined(EMBER_AMX_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBER_AMX_INL
#undef EMBER_AMX_INL
#else
#define EMBER_AMX_INL
#endif

#include <utility>

#include "framework/backend/cpu/gemm/pairs-inl.hpp"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE::amx {

inline constexpr std::int64_t side = 2 * tile_side;
/// The pairs of either operand that one step reads.
inline constexpr std::int64_t step_size = side * tile_side;

/// Rows of `a`, as the steps read them.
struct Sliver {
  const Pair* data;
  std::int64_t row_stride;
  std::int64_t step_stride;
};

/// Fills up the last step of a panel with zeros.
inline void pad_to_steps(Pair* panel, std::int64_t depth) {
  std::fill(panel + ceil_div(depth, 2) * side, panel + ceil_div(depth, 2 * tile_side) * step_size,
            Pair{});
}

/// Copies up to `side` rows to [steps, side, tile_side] pairs, and fills up the last step with
/// zeros. Spare rows keep what they held, since they reach only sums that are never read. `room`
/// is as large as `to`.
inline Sliver pack_sliver(Matrix<const BFloat16> a, std::int64_t rows, std::int64_t depth, Pair* to,
                          Pair* room) {
  const std::int64_t pairs = ceil_div(depth, 2);
  const std::int64_t steps = ceil_div(pairs, tile_side);
  if (a.row_stride == 1 && a.column_stride != 1) {
    interleave_rows({room, side, 0}, a.transposed(), depth, rows);
    pad_to_steps(room, depth);
    for (std::int64_t at = 0; at < steps * step_size; at += step_size)
      gather_columns<tile_side, Pair>({room + at, 1, side}, side, tile_side, to + at);
  } else {
    const Matrix<const Pair> from = pairs_along_rows(a, rows, depth, room);
    for (std::int64_t i = 0; i < rows; ++i) {
      for (std::int64_t p = 0; p < pairs; p += tile_side) {
        store(Terms<Pair>::read(&from(i, p), pairs - p),
              reinterpret_cast<float*>(to + p * side + i * tile_side));
      }
    }
  }
  return {to, tile_side, step_size};
}

/// Calls `body.operator()<tile>(row, column)` for the four tiles of sums.
template <class Body>
HWY_INLINE void for_each_tile(Body body) {
  body.template operator()<0>(0, 0);
  body.template operator()<1>(0, tile_side);
  body.template operator()<2>(tile_side, 0);
  body.template operator()<3>(tile_side, tile_side);
}

/// Leaves `start + a @ panel` in the tiles. A null `start` stands for zeros. `meanwhile` is called
/// after each step.
template <class Meanwhile = decltype([] {})>
HWY_INLINE void multiply_square(Sliver a, const Pair* panel, std::int64_t steps,
                                Matrix<const float> start, Meanwhile meanwhile = {}) {
  for_each_tile([&]<int tile>(std::int64_t i, std::int64_t j) HWY_ATTR {
    start.data == nullptr ? zero_tile<tile>() : load_tile<tile>(&start(i, 0) + j, start.row_stride);
  });
  for (std::int64_t step = 0; step < steps; ++step, a.data += a.step_stride, panel += step_size) {
    load_tile<4>(a.data, a.row_stride);
    stream_tile<6>(panel, side);
    multiply_tiles<0, 4, 6>();
    stream_tile<7>(panel + tile_side, side);
    multiply_tiles<1, 4, 7>();
    load_tile<5>(a.data + tile_side * a.row_stride, a.row_stride);
    multiply_tiles<2, 5, 6>();
    multiply_tiles<3, 5, 7>();
    meanwhile();
  }
}

HWY_INLINE void store_square(Matrix<float> sums) {
  for_each_tile([&]<int tile>(std::int64_t i, std::int64_t j)
                    HWY_ATTR { store_tile<tile>(&sums(i, 0) + j, sums.row_stride); });
}

/// Brings share `share` of `shares` of the next sliver into L2.
HWY_INLINE void prefetch_sliver(Matrix<const BFloat16> a, std::int64_t depth, std::int64_t share,
                                std::int64_t shares) {
  const bool by_rows = a.column_stride == 1;
  const Matrix<const BFloat16> lines = by_rows ? a : a.transposed();
  const std::int64_t count = by_rows ? side : depth;
  for (std::int64_t i = share; i < count; i += shares) {
    for (std::int64_t j = 0; j < (by_rows ? depth : side); j += 32)
      __builtin_prefetch(&lines(i, j), 0, 2);
  }
}

/// Multiplies a sliver by the panels of a block. Its squares go on from those in `kept`, unless the
/// block is the first along k, and are left there unless it is the last.
template <class Out>
HWY_INLINE void multiply_band(const Product<BFloat16, Out>& band, Sliver a, Panels panels,
                              float* kept, bool is_first, bool is_last, bool has_next) {
  const std::int64_t steps = ceil_div(band.k, 2 * tile_side);
  const std::int64_t squares = ceil_div(band.n, side);
  // A square is rounded while the next one is still being multiplied.
  alignas(64) float sums[side * side];
  std::int64_t waiting = -1;
  const auto finish = [&]() HWY_ATTR {
    if (waiting >= 0)
      finish_tile({sums, side}, band.tile(0, std::exchange(waiting, -1), side, side));
  };
  for (std::int64_t left = 0; left < band.n; left += side) {
    const Pair* const panel = panels.data + left / side * panels.size;
    if constexpr (std::same_as<Out, float>) {
      if (is_first && is_last && band.m == side && left + side <= band.n) {
        multiply_square(a, panel, steps, band.addend.from(0, left));
        store_square(band.c.from(0, left));
        continue;
      }
    }
    if (has_next) prefetch_sliver(band.a.from(side, 0), band.k, left / side, squares);
    if (is_last) prefetch_result(band.tile(0, left, side, side));
    const Matrix<float> partial = Matrix<float>{kept, side}.from(left, 0);
    multiply_square(a, panel, steps, is_first ? Matrix<const float>() : partial.as_input());
    finish();
    store_square(is_last ? Matrix<float>{sums, side} : partial);
    if (is_last) waiting = left;
  }
  finish();
}

template <class Out>
void multiply(const Product<BFloat16, Out>& product, const PackedPanels<BFloat16>& packed) {
  constexpr std::int64_t max_steps = 18;     // for a sliver of 36 KiB
  constexpr std::int64_t block_steps = 384;  // for 768 KiB of panels
  const std::int64_t steps = even_share(ceil_div(product.k, 2 * tile_side), max_steps);
  const std::int64_t depth = 2 * tile_side * steps;
  const std::int64_t columns = even_share(ceil_div(product.n, side), block_steps / steps) * side;
  const bool packs = packed.data == nullptr;
  const std::int64_t size = steps * step_size;
  const Scratch<Pair> scratch((2 + (packs ? columns / side : 0)) * size);
  Pair* const sliver = scratch.data();
  Pair* const room = sliver + size;
  const Scratch<float> kept(depth < product.k ? ceil_div(product.m, side) * side * columns : 0);
  const ConfiguredTiles configured;

  for (std::int64_t j = 0; j < product.n; j += columns) {
    for (std::int64_t p = 0; p < product.k; p += depth) {
      const auto block = product.tile(0, j, product.m, columns).k_slice(p, depth);
      const Panels panels = packs ? Panels{room + size, side, size} : panels_in(packed, p, j);
      if (packs) pack_pairs<side>(panels, block.b, block.k, block.n, room);
      for (std::int64_t left = 0; packs && left < block.n; left += side)
        pad_to_steps(panels.column(left), block.k);
      for (std::int64_t top = 0; top < block.m; top += side) {
        const auto band = block.tile(top, 0, side, block.n);
        const bool in_place = band.n <= 2 * side && band.m == side &&
                              band.k % (2 * tile_side) == 0 && lies_in_pairs(band.a, band.k);
        const Sliver a = in_place ? Sliver{as_pairs(band.a).data, band.a.row_stride / 2, tile_side}
                                  : pack_sliver(band.a, band.m, band.k, sliver, room);
        multiply_band(band, a, panels, depth < product.k ? &kept[top * columns] : nullptr, p == 0,
                      p + depth >= product.k, top + 2 * side <= block.m);
      }
    }
  }
}

}  // namespace ember::detail::cpu::HWY_NAMESPACE::amx
HWY_AFTER_NAMESPACE();
#endif

#endif
