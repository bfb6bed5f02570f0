// The innermost loops of matrix products, for every type of element. Compiled once per target.

#if defined(EMBER_MICROKERNELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBER_MICROKERNELS_INL
#undef EMBER_MICROKERNELS_INL
#else
#define EMBER_MICROKERNELS_INL
#endif

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "framework/backend/cpu/gemm/gemm.hpp"
#include "framework/backend/cpu/gemm/lookahead.hpp"
#include "framework/backend/cpu/vector/pack-inl.hpp"
#include "framework/core/shape.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {

/// How the kernels read elements of type `T`, one to a lane, and add up their products.
template <class T>
struct Terms {
  using Sum = Widened<T>;

  static HWY_INLINE Pack<Sum> read(const T* from, std::int64_t count = Pack<Sum>::lanes) {
    return load(from, count);
  }
  static HWY_INLINE Pack<Sum> broadcast(const T& value) { return value; }
  static HWY_INLINE Pack<Sum> add(Pack<Sum> a, Pack<Sum> b, Pack<Sum> sums) {
    return mul_add(a, b, sums);
  }
};

template <class T>
using Sum = typename Terms<T>::Sum;

// The blocking is that of BLIS. A microkernel keeps an `mr` by `nr` tile of the result in
// registers. A sliver of `a`, `mr` rows high, stays in L1 while the packed panels of a block of
// `b`, each `nr` columns wide, stream past it from L2.

inline constexpr std::int64_t block_depth = 256;
inline constexpr int mr = is_scalar_target ? 4 : 6;
inline constexpr int vectors_per_row = HWY_TARGET == HWY_AVX2 || is_scalar_target ? 2 : 4;

template <class T>
inline constexpr std::int64_t nr = vectors_per_row * Pack<Sum<T>>::lanes;

/// Computes `Rows` rows of a product whose `b` is readable for `Vectors` whole vectors per row.
/// Meanwhile it fetches lines into L2, up to one for two values of k.
template <class T, int Rows, int Vectors>
void microkernel(const Product<T, Sum<T>>& tile, CacheLines ahead) {
  using P = Pack<Sum<T>>;
  constexpr std::int64_t lanes = P::lanes;
  const std::int64_t k = tile.k;
  const Matrix<const T> a = tile.a, b = tile.b;
  for (int row = 0; row < Rows; ++row) {
    for (std::int64_t j = 0; j < Vectors * lanes; j += 64 / sizeof(T))
      hwy::Prefetch(tile.c.data + row * tile.c.row_stride + j);
  }
  hn::Vec<typename P::Tag> sums[Rows][Vectors];  // g++ would construct Packs in memory
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = P().raw;
  const auto step = [&](std::int64_t p) HWY_ATTR __attribute__((always_inline)) {
    P right[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v)
      right[v] = Terms<T>::read(b.data + p * b.row_stride + v * lanes);
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const P left = Terms<T>::broadcast(a(row, p));
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v)
        sums[row][v] = Terms<T>::add(left, right[v], sums[row][v]).raw;
    }
  };
  std::int64_t p = 0;
  for (const std::byte* line : ahead.first(std::min<std::size_t>(ahead.size(), k / 2))) {
    __builtin_prefetch(line, 0, 2);
    step(p++);
    step(p++);
  }
#pragma GCC unroll 2
  for (; p < k; ++p) step(p);
  asm volatile("" ::: "memory");  // or it would keep the addresses of the prefetches on the stack
  const auto [n, c, addend] = std::tuple{tile.n, tile.c, tile.addend};
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      const std::int64_t count = v + 1 < Vectors ? lanes : n - v * lanes;
      P sum = sums[row][v];
      if (addend.data != nullptr) {
        sum = sum + load(addend.data + row * addend.row_stride + v * lanes, count);
      }
      store(sum, c.data + row * c.row_stride + v * lanes, count);
    }
  }
}

template <class T>
inline constexpr auto microkernels = []<int... I>(std::integer_sequence<int, I...>) {
  return std::array{&microkernel<T, I / vectors_per_row + 1, I % vectors_per_row + 1>...};
}(std::make_integer_sequence<int, mr * vectors_per_row>());

template <class T>
HWY_INLINE void multiply_tile(const Product<T, Sum<T>>& tile, CacheLines ahead = {}) {
  microkernels<T>[(tile.m - 1) * vectors_per_row + (tile.n - 1) / Pack<Sum<T>>::lanes](tile, ahead);
}

/// The size of nearly equal pieces of `extent`, in whole units, that are about `most` or smaller.
constexpr std::int64_t even_share(std::int64_t extent, std::int64_t most, std::int64_t unit = 1) {
  return std::min(extent, ceil_div(extent, ceil_div(extent, most) * unit) * unit);
}

/// How many of the rows that are left the next sliver takes. A tile of one or two rows has too few
/// accumulators to hide the latency of an addition.
constexpr std::int64_t sliver_height(std::int64_t left) {
  return left <= mr ? left : left <= mr + 2 ? 4 : mr;
}

#if HWY_TARGET != HWY_SCALAR

/// A vector of 16-byte pieces, each from the line of its first lane.
template <class Tag, class T>
HWY_INLINE hn::Vec<Tag> load_pieces(Tag tag, const T* const* lines, std::int64_t offset) {
  if constexpr (hn::MaxLanes(Tag()) * sizeof(T) == 16) {
    return hn::LoadU(tag, reinterpret_cast<const Sum<T>*>(*lines + offset));
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_pieces(half, lines + hn::MaxLanes(half), offset),
                       load_pieces(half, lines, offset));
  }
}

/// Transposes 16 bytes of each of `lanes` lines into rows of a panel.
template <std::int64_t Width, class T>
HWY_INLINE void transpose_pieces(const T* const* lines, std::int64_t offset, T* to) {
  constexpr int side = 16 / sizeof(T);
  const typename Pack<Sum<T>>::Tag tag;
  Pack<Sum<T>> rows[side];
  for (int i = 0; i < side; ++i) rows[i] = load_pieces(tag, lines + i, offset);
  for (int round = 1; round < side; round *= 2) {
    Pack<Sum<T>> old[side];
    for (int i = 0; i < side; ++i) old[i] = rows[i];
    for (int i = 0; i < side / 2; ++i) {
      rows[2 * i] = hn::InterleaveLower(tag, old[i].raw, old[i + side / 2].raw);
      rows[2 * i + 1] = hn::InterleaveUpper(tag, old[i].raw, old[i + side / 2].raw);
    }
  }
  for (int i = 0; i < side; ++i) store(rows[i], reinterpret_cast<Sum<T>*>(to + i * Width));
}

#endif

/// Copies one vector's width of columns that are not neighbours into a panel `Width` wide. Where
/// there are too few, the last is repeated.
template <std::int64_t Width, class T>
void gather_columns(Matrix<const T> b, std::int64_t depth, std::int64_t columns, T* to) {
  constexpr std::int64_t lanes = Pack<Sum<T>>::lanes;
  const T* lines[lanes];
  for (std::int64_t j = 0; j < lanes; ++j) lines[j] = &b(0, std::min(j, columns - 1));
  std::int64_t p = 0;
#if HWY_TARGET != HWY_SCALAR
  constexpr std::int64_t side = 16 / sizeof(T);
  for (; b.row_stride == 1 && p + side <= depth; p += side) {
    transpose_pieces<Width>(lines, p, to + p * Width);
  }
#endif
  for (; p < depth; ++p) {
    for (std::int64_t j = 0; j < lanes; ++j) to[p * Width + j] = lines[j][p * b.row_stride];
  }
}

/// Computes `Columns` neighbouring elements of the result, from this one on. `Streams` says that
/// `b` is one run of memory, and likely not in the cache.
template <int Columns, bool Streams, class T, class Out>
void dot_products(const Product<T, Out>& product, std::int64_t row, std::int64_t column) {
  using P = Pack<Sum<T>>;
  // Summing in runs keeps the rounding error of a long product small.
  constexpr std::int64_t run = 256 * P::lanes;
  const T* left = &product.a(row, 0);
  const Matrix<const T> right = product.b.from(0, column);
  P totals[Columns];
  for (std::int64_t start = 0; start < product.k; start += run) {
    const std::int64_t end = std::min(product.k, start + run);
    P sums[Columns];
    for (std::int64_t p = start; p < end; p += P::lanes) {
      if constexpr (Streams) {
        constexpr std::int64_t ahead = 4096 / sizeof(T);
        for (std::int64_t i = 0; i < Columns * P::lanes; i += 64 / sizeof(T))
          hwy::Prefetch(right.data + Columns * p + i + ahead);
      }
      const P x = Terms<T>::read(left + p, end - p);
#pragma GCC unroll 4
      for (int j = 0; j < Columns; ++j) {
        const T* from = right.data + j * right.column_stride + p;
        sums[j] = Terms<T>::add(x, Terms<T>::read(from, end - p), sums[j]);
      }
    }
    for (int j = 0; j < Columns; ++j) totals[j] = totals[j] + sums[j];
  }
  for (int j = 0; j < Columns; ++j) {
    const Sum<T> dot = hn::GetLane(hn::SumOfLanes(typename P::Tag(), totals[j].raw));
    const bool adds = product.addend.data != nullptr;
    product.c(row, column + j) = convert<Out>(adds ? dot + product.addend(row, column + j) : dot);
  }
}

template <class T, class Out = T>
void by_dots(const Product<T, Out>& product) {
  const bool streams = !is_scalar_target && product.b.column_stride == product.k &&
                       product.n * product.k * std::int64_t{sizeof(T)} >= 32 << 10;
  std::int64_t j = 0;
  for (; j + 4 <= product.n; j += 4) {
    if (streams) dot_products<4, true>(product, 0, j);
    for (std::int64_t i = streams ? 1 : 0; i < product.m; ++i)
      dot_products<4, false>(product, i, j);
  }
  for (; j < product.n; ++j) {
    for (std::int64_t i = 0; i < product.m; ++i) dot_products<1, false>(product, i, j);
  }
}

}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
