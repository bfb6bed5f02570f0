// Products of bfloat16 on AVX512-BF16. Its dot product takes two neighbours along k in each 32-bit
// lane, so to the kernels a matrix of bfloat16 is one of pairs, half as deep.

#if defined(EMBER_PAIRS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBER_PAIRS_INL
#undef EMBER_PAIRS_INL
#else
#define EMBER_PAIRS_INL
#endif

#include <bit>
#include <cstring>

#include "framework/backend/cpu/gemm/microkernels-inl.hpp"
#include "framework/backend/cpu/vector/bfloat16-inl.hpp"
#include "framework/core/memory/allocator.hpp"
#include "framework/core/shape.hpp"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {

struct Pair {
  BFloat16 first;
  BFloat16 second;
};

template <>
struct Terms<Pair> {
  using Sum = float;

  static HWY_INLINE Pack<float> read(const Pair* from, std::int64_t count = Pack<float>::lanes) {
    if (has_masked_memory || count >= Pack<float>::lanes)
      return load(reinterpret_cast<const float*>(from), count);
    Pair lanes[Pack<float>::lanes] = {};
    std::copy_n(from, count, lanes);
    return load(reinterpret_cast<const float*>(lanes));
  }
  static HWY_INLINE Pack<float> broadcast(const Pair& value) { return std::bit_cast<float>(value); }
  static HWY_INLINE Pack<float> add(Pack<float> a, Pack<float> b, Pack<float> sums) {
    return dot_pairs(a, b, sums);
  }
};

/// Whether the rows of a matrix that is `depth` wide can be read as pairs where they are.
constexpr bool lies_in_pairs(Matrix<const BFloat16> x, std::int64_t depth) {
  return x.column_stride == 1 && x.row_stride % 2 == 0 && depth % 2 == 0;
}

inline Matrix<const Pair> as_pairs(Matrix<const BFloat16> x) {
  return {reinterpret_cast<const Pair*>(x.data), x.row_stride / 2};
}

/// The rows of `x` as pairs: in place, or else copied to `room`. An odd row ends in a zero.
inline Matrix<const Pair> pairs_along_rows(Matrix<const BFloat16> x, std::int64_t rows,
                                           std::int64_t depth, Pair* room) {
  if (lies_in_pairs(x, depth)) return as_pairs(x);
  const Matrix<Pair> copy{room, ceil_div(depth, 2)};
  for (std::int64_t i = 0; i < rows; ++i) {
    if (x.column_stride == 1) {
      std::memcpy(&copy(i, 0), &x(i, 0), depth / 2 * sizeof(Pair));
    } else {
      for (std::int64_t p = 0; p < depth / 2; ++p) copy(i, p) = {x(i, 2 * p), x(i, 2 * p + 1)};
    }
    if (depth % 2 == 1) copy(i, depth / 2) = {x(i, depth - 1), {}};
  }
  return copy.as_input();
}

/// Consecutive panels of a block, whose rows are `width` pairs long.
struct Panels {
  Pair* data;
  std::int64_t width;
  std::int64_t size;  ///< of each

  [[nodiscard]] HWY_INLINE Pair* column(std::int64_t j) const {
    return data + j / width * size + j % width;
  }
};

/// Interleaves each two rows of `x`, whose column stride is 1. They are too short for the
/// processor's own prefetcher.
HWY_INLINE void interleave_rows(Panels to, Matrix<const BFloat16> x, std::int64_t depth,
                                std::int64_t columns) {
  constexpr std::int64_t lanes = Pack<float>::lanes;
  constexpr std::int64_t rows_ahead = 16;
  for (std::int64_t p = 0; p < depth; p += 2) {
    const BFloat16* const row = x.data + p * x.row_stride;
    for (std::int64_t j = 0; p + rows_ahead + 1 < depth && j < columns; j += 2 * lanes) {
      hwy::Prefetch(row + rows_ahead * x.row_stride + j);
      hwy::Prefetch(row + (rows_ahead + 1) * x.row_stride + j);
    }
    for (std::int64_t j = 0; j < columns; j += lanes) {
      const Pack<float> first = load(row + j, columns - j);
      const Pack<float> second = p + 1 < depth ? load(row + x.row_stride + j, columns - j) : 0;
      store(from_bits<float>(hn::Or(hn::ShiftRight<16>(to_bits(first)), to_bits(second))),
            reinterpret_cast<float*>(to.column(j) + p / 2 * to.width));
    }
  }
}

/// Copies a block of `b` into panels. `room` holds a vector's width of its columns.
template <std::int64_t Width>
void pack_pairs(Panels to, Matrix<const BFloat16> b, std::int64_t depth, std::int64_t columns,
                Pair* room) {
  constexpr std::int64_t lanes = Pack<float>::lanes;
  if (b.column_stride == 1) return interleave_rows({to.data, Width, to.size}, b, depth, columns);
  for (std::int64_t j = 0; j < columns; j += lanes) {
    const std::int64_t count = std::min(lanes, columns - j);
    gather_columns<Width>(
        pairs_along_rows(b.from(0, j).transposed(), count, depth, room).transposed(),
        ceil_div(depth, 2), count, to.column(j));
  }
}

/// The panels of a packed `b` from this row and column on.
inline Panels panels_in(const PackedPanels<BFloat16>& packed, std::int64_t row,
                        std::int64_t column) {
  return {reinterpret_cast<Pair*>(const_cast<BFloat16*>(&packed(row, column))), packed.row_stride,
          packed.row_stride * packed.column_stride / 2};
}

template <class Out>
HWY_INLINE void prefetch_result(const Product<BFloat16, Out>& tile) {
  for (std::int64_t i = 0; i < tile.m; ++i) {
    for (std::int64_t j = 0; j < tile.n; j += 64 / sizeof(Out)) hwy::Prefetch(&tile.c(i, 0) + j);
  }
}

/// Writes whole vectors of `sums`, plus the addend, to a tile of the result.
template <class Out>
HWY_INLINE void finish_tile(Matrix<const float> sums, const Product<BFloat16, Out>& tile) {
  const auto [m, n, k, a, b, c, addend] = tile;
  for (std::int64_t j = 0; j < n; j += Pack<float>::lanes) {
    for (std::int64_t i = 0; i < m; ++i) {
      Pack<float> sum = load(sums.data + i * sums.row_stride + j);
      if (addend.data != nullptr) sum = sum + load(addend.data + i * addend.row_stride + j, n - j);
      if constexpr (std::same_as<Out, float>) {
        store(sum, c.data + i * c.row_stride + j, n - j);
      } else {
        store_flushed(sum, c.data + i * c.row_stride + j, n - j);
      }
    }
  }
}

template <class Out>
void by_panels_of_pairs(const Product<BFloat16, Out>& product,
                        const PackedPanels<BFloat16>& packed) {
  constexpr bool rounds = std::same_as<Out, BFloat16>;
  constexpr std::int64_t width = nr<Pair>;
  constexpr std::int64_t band_height = 48;
  constexpr std::int64_t max_pairs = 512;
  constexpr std::int64_t block_pairs = 128 << 10;
  const std::int64_t all_pairs = ceil_div(product.k, 2);
  const std::int64_t pairs = even_share(all_pairs, max_pairs);
  const std::int64_t columns =
      even_share(ceil_div(product.n, width), block_pairs / pairs / width) * width;
  const bool packs = packed.data == nullptr;
  const Scratch<Pair> scratch(((packs ? columns : 0) + band_height) * pairs);
  Pair* const room = &scratch[packs ? columns * pairs : 0];
  const Scratch<float> unrounded(rounds && pairs < all_pairs ? product.m * columns : 0);
  for (std::int64_t j = 0; j < product.n; j += columns) {
    for (std::int64_t p = 0; p < product.k; p += 2 * pairs) {
      const auto block = product.tile(0, j, product.m, columns).k_slice(p, 2 * pairs);
      const bool finishes = rounds && p + block.k == product.k;
      Product<Pair, float> paired{block.m, block.n, ceil_div(block.k, 2)};
      const Panels panels =
          packs ? Panels{scratch.data(), width, width * paired.k} : panels_in(packed, p, j);
      if (packs) pack_pairs<width>(panels, block.b, block.k, block.n, room);
      if constexpr (rounds) {
        paired.c = {unrounded.data(), columns};
      } else {
        paired.c = block.c;
        paired.addend = block.addend;
      }
      if (p > 0) paired.addend = paired.c.as_input();
      for (std::int64_t top = 0; top < block.m; top += band_height) {
        Product<Pair, float> band = paired.tile(top, 0, band_height, block.n);
        const Matrix<const BFloat16> a = block.a.from(top, 0);
        if (a.row_stride == 1 && a.column_stride != 1) {
          interleave_rows({room, band_height, 0}, a.transposed(), block.k, band.m);
          band.a = {room, 1, band_height};
        } else {
          band.a = pairs_along_rows(a, band.m, block.k, room);
        }
        for (std::int64_t i = 0, rows = 0; i < band.m; i += rows) {
          rows = sliver_height(band.m - i);
          for (std::int64_t left = 0; left < band.n; left += width) {
            Product<Pair, float> tile = band.tile(i, left, rows, width);
            tile.b = {panels.data + left / width * panels.size, width};
            if (!finishes) {
              multiply_tile(tile);
              continue;
            }
            const auto result = block.tile(top + i, left, rows, width);
            alignas(64) float sums[mr * width];
            tile.c = {sums, width};
            prefetch_result(result);
            multiply_tile(tile);
            finish_tile(tile.c.as_input(), result);
          }
        }
      }
    }
  }
}

}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
