// The vector code of matrix products, for each target.

#include "framework/backend/cpu/gemm_kernels.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "framework/core/allocator.hpp"
#include "framework/core/shape.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/gemm_kernels.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/pack-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

// The result is computed in patches that stay in registers. A strip of `a`, one patch high, stays
// in the first-level cache while the panels of a block of `b`, each one patch wide, stream past it
// from the second.

constexpr int patch_rows = is_scalar_target ? 4 : 6;
constexpr int patch_vectors = HWY_TARGET == HWY_AVX2 || is_scalar_target ? 2 : 4;

template <class T>
constexpr std::int64_t panel_width = patch_vectors * Pack<T>::lanes;

constexpr std::int64_t block_depth = 256;
constexpr std::int64_t block_bytes = 256 << 10;

/// Computes `Rows` rows of a product whose `b` is readable for `Vectors` whole vectors per row.
template <class T, int Rows, int Vectors>
void multiply_patch(const Product<T>& patch) {
  constexpr std::int64_t lanes = Pack<T>::lanes;
  const auto [m, n, k, a, b, c, addend] = patch;
  for (int row = 0; row < Rows; ++row) {
    for (std::int64_t j = 0; j < Vectors * lanes; j += 64 / sizeof(T))
      hwy::Prefetch(c.data + row * c.row_stride + j);
  }
  Pack<T> sums[Rows][Vectors];
#pragma GCC unroll 2
  for (std::int64_t p = 0; p < k; ++p) {
    Pack<T> right[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) right[v] = load(b.data + p * b.row_stride + v * lanes);
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const Pack<T> left = a(row, p);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums[row][v] = mul_add(left, right[v], sums[row][v]);
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      const std::int64_t count = v + 1 < Vectors ? lanes : n - v * lanes;
      Pack<T> sum = sums[row][v];
      if (addend.data != nullptr) {
        sum = sum + load(addend.data + row * addend.row_stride + v * lanes, count);
      }
      store(sum, c.data + row * c.row_stride + v * lanes, count);
    }
  }
}

template <class T>
constexpr auto patch_kernels = []<int... I>(std::integer_sequence<int, I...>) {
  return std::array{&multiply_patch<T, I / patch_vectors + 1, I % patch_vectors + 1>...};
}(std::make_integer_sequence<int, patch_rows * patch_vectors>());

#if HWY_TARGET != HWY_SCALAR

/// A vector of 16-byte pieces, each from the line of its first lane.
template <class Tag, class T>
HWY_INLINE hn::Vec<Tag> load_pieces(Tag tag, const T* const* lines, std::int64_t offset) {
  if constexpr (hn::MaxLanes(Tag()) * sizeof(T) == 16) {
    return hn::LoadU(tag, *lines + offset);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_pieces(half, lines + hn::MaxLanes(half), offset),
                       load_pieces(half, lines, offset));
  }
}

/// Transposes 16 bytes of each of `lanes` lines into rows of a panel.
template <class T>
HWY_INLINE void transpose_pieces(const T* const* lines, std::int64_t offset, T* to) {
  constexpr int side = 16 / sizeof(T);
  const typename Pack<T>::Tag tag;
  Pack<T> rows[side];
  for (int i = 0; i < side; ++i) rows[i] = load_pieces(tag, lines + i, offset);
  for (int round = 1; round < side; round *= 2) {
    Pack<T> old[side];
    for (int i = 0; i < side; ++i) old[i] = rows[i];
    for (int i = 0; i < side / 2; ++i) {
      rows[2 * i] = hn::InterleaveLower(tag, old[i].raw, old[i + side / 2].raw);
      rows[2 * i + 1] = hn::InterleaveUpper(tag, old[i].raw, old[i + side / 2].raw);
    }
  }
  for (int i = 0; i < side; ++i) store(rows[i], to + i * panel_width<T>);
}

#endif

/// Copies one vector's width of columns that are not neighbours into a panel. Where there are too
/// few, the last is repeated.
template <class T>
void gather_columns(Matrix<const T> b, std::int64_t depth, std::int64_t columns, T* to) {
  constexpr std::int64_t lanes = Pack<T>::lanes;
  const T* lines[lanes];
  for (std::int64_t j = 0; j < lanes; ++j) lines[j] = &b(0, std::min(j, columns - 1));
  std::int64_t p = 0;
#if HWY_TARGET != HWY_SCALAR
  constexpr std::int64_t side = 16 / sizeof(T);
  for (; b.row_stride == 1 && p + side <= depth; p += side) {
    transpose_pieces(lines, p, to + p * panel_width<T>);
  }
#endif
  for (; p < depth; ++p) {
    for (std::int64_t j = 0; j < lanes; ++j)
      to[p * panel_width<T> + j] = lines[j][p * b.row_stride];
  }
}

/// Copies a block of `b` into consecutive panels, and fills up the last vector.
template <class T>
void pack_panels(Matrix<const T> b, std::int64_t depth, std::int64_t columns, T* panels) {
  constexpr std::int64_t lanes = Pack<T>::lanes;
  constexpr std::int64_t width = panel_width<T>;
  const auto top_of = [&](std::int64_t j) {
    return panels + j / width * width * depth + j % width;
  };
  if (b.column_stride != 1) {
    for (std::int64_t j = 0; j < columns; j += lanes) {
      gather_columns(b.from(0, j), depth, columns - j, top_of(j));
    }
    return;
  }
  for (std::int64_t p = 0; p < depth; ++p) {
    const T* row = b.data + p * b.row_stride;
    for (std::int64_t j = 0; j < columns; j += lanes) {
      store(load(row + j, columns - j), top_of(j) + p * width);
    }
  }
}

/// Multiplies by one block of `b`: its columns before `in_place` from where they are, and the
/// others from `panels`.
template <class T>
void multiply_block(const Product<T>& block, std::int64_t in_place, const T* panels) {
  constexpr std::int64_t width = panel_width<T>;
  for (std::int64_t i = 0, rows = 0; i < block.m; i += rows) {
    // A patch of one or two rows has too few sums to hide the latency of an addition.
    const std::int64_t left = block.m - i;
    rows = left <= patch_rows ? left : left <= patch_rows + 2 ? 4 : patch_rows;
    for (std::int64_t j = 0; j < block.n; j += width) {
      Product<T> patch = block.tile(i, j, rows, width);
      if (j >= in_place) patch.b = {panels + (j - in_place) * block.k, width};
      patch_kernels<T>[(rows - 1) * patch_vectors + (patch.n - 1) / Pack<T>::lanes](patch);
    }
  }
}

/// The same for an `a` whose columns lie far apart, which would take a line of the cache and an
/// entry of the address cache for a few elements each. Bands of its rows are copied first.
template <class T>
void multiply_block_in_bands(const Product<T>& block, std::int64_t in_place, const T* panels) {
  constexpr std::int64_t height = 48;
  const Scratch<T> copy(height * block.k);
  for (std::int64_t i = 0; i < block.m; i += height) {
    Product<T> band = block.tile(i, 0, height, block.n);
    for (std::int64_t p = 0; p < band.k; ++p) {
      for (std::int64_t row = 0; row < band.m; row += Pack<T>::lanes) {
        store(load(&band.a(row, p), band.m - row), &copy[p * height + row]);
      }
    }
    band.a = {copy.data(), 1, height};
    multiply_block(band, in_place, panels);
  }
}

/// How many columns of `b` are better read where they are than copied first.
template <class T>
std::int64_t columns_in_place(const Product<T>& block) {
  const bool cached = block.k * block.b.row_stride * std::int64_t{sizeof(T)} <= 32 << 10;
  if (block.b.column_stride != 1 || (block.m > 2 * patch_rows && !cached)) return 0;
  return block.n % Pack<T>::lanes == 0 ? block.n : block.n - block.n % panel_width<T>;
}

/// Computes `Columns` neighbouring elements of the result, from this one on.
template <class T, int Columns>
void take_dots(const Product<T>& product, std::int64_t row, std::int64_t column) {
  constexpr std::int64_t lanes = Pack<T>::lanes;
  const T* left = &product.a(row, 0);
  const Matrix<const T> right = product.b.from(0, column);
  Pack<T> totals[Columns];
  // Summing in runs keeps the rounding error of a long product small.
  for (std::int64_t start = 0; start < product.k; start += block_depth * lanes) {
    const std::int64_t end = std::min(product.k, start + block_depth * lanes);
    Pack<T> sums[Columns];
    for (std::int64_t p = start; p < end; p += lanes) {
      const Pack<T> x = load(left + p, end - p);
#pragma GCC unroll 4
      for (int j = 0; j < Columns; ++j) {
        sums[j] = mul_add(x, load(right.data + j * right.column_stride + p, end - p), sums[j]);
      }
    }
    for (int j = 0; j < Columns; ++j) totals[j] = totals[j] + sums[j];
  }
  for (int j = 0; j < Columns; ++j) {
    const T dot = hn::GetLane(hn::SumOfLanes(typename Pack<T>::Tag(), totals[j].raw));
    const bool adds = product.addend.data != nullptr;
    product.c(row, column + j) = adds ? dot + product.addend(row, column + j) : dot;
  }
}

template <class T>
void by_dots(const Product<T>& product) {
  std::int64_t j = 0;
  for (; j + 4 <= product.n; j += 4) {
    for (std::int64_t i = 0; i < product.m; ++i) take_dots<T, 4>(product, i, j);
  }
  for (; j < product.n; ++j) {
    for (std::int64_t i = 0; i < product.m; ++i) take_dots<T, 1>(product, i, j);
  }
}

/// A few columns beyond the last whole vector would take as long as a vector. This is how many are
/// better done as dot products.
template <class T>
std::int64_t odd_columns(const Product<T>& block) {
  const std::int64_t odd = block.n % Pack<T>::lanes;
  const bool pays = block.n > odd && odd <= Pack<T>::lanes / 4 && block.k >= 16 * odd + 32;
  return pays && block.a.column_stride == 1 && block.m > 2 * patch_rows ? odd : 0;
}

template <class T>
void multiply_odd_columns(Product<T> block) {
  T columns[(Pack<T>::lanes / 4 + 1) * block_depth];
  for (std::int64_t p = 0; p < block.k; ++p) {
    for (std::int64_t j = 0; j < block.n; ++j) columns[j * block.k + p] = block.b(p, j);
  }
  block.b = {columns, 1, block.k};
  by_dots(block.transposed());
}

template <class T>
void by_panels(const Product<T>& product) {
  constexpr std::int64_t width = panel_width<T>;
  // With few rows `b` is read in place and only once, so a block is a few whole rows of it.
  const bool streams =
      product.m <= 2 * patch_rows && product.b.column_stride == 1 && product.n > 4 * width;
  const std::int64_t depth = ceil_div(product.k, ceil_div(product.k, streams ? 16 : block_depth));
  const std::int64_t columns = block_bytes / std::int64_t{sizeof(T)} / depth / width * width;
  for (std::int64_t j = 0; j < product.n; j += columns) {
    for (std::int64_t p = 0; p < product.k; p += depth) {
      Product<T> block = product.tile(0, j, product.m, columns).layer(p, depth);
      if (p > 0) block.addend = block.c.as_input();
      const std::int64_t odd = odd_columns(block);
      const Product<T> whole = block;
      block.n -= odd;
      const std::int64_t in_place = columns_in_place(block);
      const std::int64_t copied = block.n - in_place;
      const Scratch<T> panels(ceil_div(copied, width) * width * block.k);
      if (copied > 0) pack_panels(block.b.from(0, in_place), block.k, copied, panels.data());
      const bool sprawls = block.a.row_stride == 1 && block.n > width &&
                           block.k * block.a.column_stride * std::int64_t{sizeof(T)} > block_bytes;
      (sprawls ? multiply_block_in_bands<T> : multiply_block<T>)(block, in_place, panels.data());
      if (odd > 0) multiply_odd_columns(whole.tile(0, block.n, block.m, odd));
    }
  }
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

template <class T>
void multiply_by_panels(const Product<T>& product) {
  EMBER_FOR_TARGET(by_panels<T>)(product);
}

template <class T>
void multiply_by_dots(const Product<T>& product) {
  EMBER_FOR_TARGET(by_dots<T>)(product);
}

template void multiply_by_panels(const Product<float>&);
template void multiply_by_panels(const Product<double>&);
template void multiply_by_dots(const Product<float>&);
template void multiply_by_dots(const Product<double>&);

}  // namespace ember::detail::cpu
#endif
