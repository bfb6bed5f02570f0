// Chooses the kernel for a matrix product, and splits a large one among the threads.

#include "framework/backend/cpu/gemm/gemm.hpp"

#include <algorithm>
#include <atomic>
#include <vector>

#include "framework/backend/cpu/gemm/bfloat16_unit.hpp"
#include "framework/backend/cpu/gemm/blas.hpp"
#include "framework/backend/cpu/gemm/gemm_kernels.hpp"
#include "framework/backend/simd.hpp"
#include "framework/core/dtype.hpp"
#include "framework/core/memory/allocator.hpp"
#include "framework/core/parallel.hpp"
#include "framework/core/shape.hpp"

namespace ember::detail::cpu {
namespace {

/// Up to this many rows, dot products cost less than transposing `b`.
constexpr std::int64_t max_rows_for_dots = 4;

/// A null source stands for zeros.
template <class From, class To>
void copy_matrix(Matrix<const From> from, Matrix<To> to, std::int64_t rows, std::int64_t columns) {
  for (std::int64_t i = 0; i < rows; ++i) {
    for (std::int64_t j = 0; j < columns; ++j)
      to(i, j) = from.data == nullptr ? To{} : convert<To>(from(i, j));
  }
}

/// Whether the transpose has longer vectors along the rows of its result.
template <class T, class Out>
bool flips(const Product<T, Out>& product) {
  const bool by_columns = product.c.row_stride == 1 && product.c.column_stride != 1;
  return product.m > 1 && (product.n == 1 || by_columns);
}

template <class T, class Out>
Product<T, Out> oriented(const Product<T, Out>& product) {
  Product<T, Out> result = flips(product) ? product.transposed() : product;
  // The stride of a lone element is free to choose.
  if (result.n == 1) result.c.column_stride = result.addend.column_stride = 1;
  return result;
}

/// On AVX2 and AVX-512 our kernel is level with OpenBLAS on large products and faster on others,
/// and it does not depend on OpenBLAS knowing the processor. It is not tuned for the other targets.
bool suits_blas(std::int64_t m, std::int64_t n, std::int64_t k) {
  if (std::min({m, n, k}) < 48) return false;
  const SimdTarget target = simd_target();
  return target != SimdTarget::avx2 && target != SimdTarget::avx512;
}

template <class T, class Out>
bool suits_dots(const Product<T, Out>& product) {
  return product.m <= max_rows_for_dots && product.b.row_stride == 1 && product.k >= 16;
}

/// Takes what the kernels take; see gemm_kernels.hpp.
template <class T, class Out>
void multiply(const Product<T, Out>& product, const PackedPanels<T>& panels) {
  const bool by_dots = suits_dots(product);
  if (by_dots && product.a.column_stride != 1) {
    const Scratch<T> rows(product.m * product.k);
    copy_matrix<T, T>(product.a, {rows.data(), product.k}, product.m, product.k);
    Product<T, Out> gathered = product;
    gathered.a = {rows.data(), product.k};
    return multiply(gathered, panels);
  }
  if constexpr (!std::same_as<T, Widened<T>>) {
    multiply_halves(product, panels, by_dots);
  } else if (by_dots) {
    multiply_by_dots(product);
  } else if (!suits_blas(product.m, product.n, product.k) || !multiply_by_blas(product)) {
    multiply_by_panels(product, panels);
  }
}

/// The same for a `c` and an `addend` with any strides.
template <class T, class Out>
void multiply_staged(Product<T, Out> product, const PackedPanels<T>& panels) {
  const Matrix<Out> result = product.c;
  const bool scattered = result.column_stride != 1;
  const Scratch<Out> staging(scattered ? product.m * product.n : 0);
  if (scattered) product.c = {staging.data(), product.n};
  if (product.addend.data != nullptr && product.addend.column_stride != 1) {
    copy_matrix(product.addend, product.c, product.m, product.n);
    product.addend = product.c.as_input();
  }
  multiply(product, panels);
  if (scattered) copy_matrix(product.c.as_input(), result, product.m, product.n);
}

template <class T, class Out>
void finish(const Product<T, Out>& product, const BoundEpilogue& epilogue) {
  epilogue(product.c.data, product.n, product.m, product.c.row_stride);
}

/// How a product is cut up: the extents of one task.
struct Tile {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
};

/// Half of `extent`, rounded up to whole units.
std::int64_t halved(std::int64_t extent, std::int64_t unit) {
  return ceil_div(extent, 2 * unit) * unit;
}

/// A `b` of up to this many elements is packed once for all tiles, if they are many.
constexpr std::int64_t max_shared_b = 128 << 10;

/// Halves the product while that is cheap. Each tile copies its part of `b`, so a cut between
/// columns costs less than one between rows. A cut along k (split-K) costs a pass over the result.
/// 16-bit floats cost more to copy, against the time to multiply them, so their tiles are larger.
template <class T>
Tile choose_tile(std::int64_t m, std::int64_t n, std::int64_t k) {
  const bool on_amx = std::same_as<T, BFloat16> && bfloat16_unit() == BFloat16Unit::amx;
  const bool on_dot = std::same_as<T, BFloat16> && bfloat16_unit() == BFloat16Unit::dot;
  const std::int64_t scale = on_amx ? 4 : sizeof(T) == 2 ? 2 : 1;
  // Where tiles share `b`, each is a few whole rows, which an epilogue takes as one run of memory.
  const bool whole_rows =
      scale == 1 && n >= 256 && m >= 4 * n && n * k <= max_shared_b && !suits_blas(m, n, k);
  Tile tile{m, n, k};
  for (std::int64_t tiles = 1; tiles < 256; tiles *= 2) {
    // The more tiles there are already, the more work a further cut must leave in each.
    if (product_cost(tile.rows, tile.columns, tile.depth) < min_parallel_cost * tiles) break;
    // Thin products stream through memory, which goes fastest in long rows.
    const bool thin = std::min(tile.rows, tile.depth) <= 16;
    // A lone panel would use each element of `a` too briefly to hide fetching it.
    const std::int64_t two_halves = scale == 1 && tile.rows >= 192 ? 256 : 128;
    const std::int64_t long_rows = tiles == 1 ? 256 : 1024;
    // The dot product mostly reads `a` in place, so it takes narrow tiles before low ones.
    const bool narrows = on_dot && tiles < 8;
    const bool wide = tile.columns >= (thin        ? long_rows
                                       : tiles < 4 ? two_halves
                                       : on_amx    ? 1024
                                       : narrows   ? 256
                                                   : 512);
    const bool tall = tile.rows >= (tiles < 4 ? 32 : on_dot && !narrows ? 384 : 256) * scale;
    if (whole_rows) {
      if (tile.rows < 96) break;
      tile.rows = halved(tile.rows, 6);
    } else if (tile.depth >= 1024 && tile.depth >= 16 * std::max(m, n)) {
      tile.depth = halved(tile.depth, 64);
    } else if (tall && (!wide || thin || tile.rows > 4 * tile.columns)) {
      tile.rows = halved(tile.rows, on_amx ? 32 : 6);
    } else if (wide) {
      tile.columns = halved(tile.columns, 64);
    } else {
      break;
    }
  }
  return tile;
}

/// Adds `count` contiguous matrices to the result, in order.
template <class T, class Out>
void add_partial_results(const Out* partial, std::int64_t count, const Product<T, Out>& product) {
  for (std::int64_t row = 0; row < count * product.m; ++row) {
    const Matrix<Out> to = product.c.from(row % product.m, 0);
    for (std::int64_t j = 0; j < product.n; ++j) to(0, j) += partial[row * product.n + j];
  }
}

template <class T, class Out>
void multiply_tiles(const Product<T, Out>& whole, Tile tile, const PackedPanels<T>& panels = {},
                    const BoundEpilogue& epilogue = {}) {
  const std::int64_t down = ceil_div(whole.m, tile.rows);
  const std::int64_t across = ceil_div(whole.n, tile.columns);
  const std::int64_t k_slices = ceil_div(whole.k, tile.depth);
  const Scratch<Out> partial((k_slices - 1) * whole.m * whole.n);
  parallel_for(k_slices * down * across, 1, [&](std::int64_t task, std::int64_t /*end*/) {
    const std::int64_t slice = task / (down * across);
    const std::int64_t i = task / across % down * tile.rows;
    const std::int64_t j = task % across * tile.columns;
    Product<T, Out> part = whole.k_slice(slice * tile.depth, tile.depth);
    if (slice > 0) {
      part.c = {&partial[(slice - 1) * whole.m * whole.n], whole.n};
      part.addend = {};
    }
    part = part.tile(i, j, tile.rows, tile.columns);
    gemm(part, panels.from(slice * tile.depth, j));
    if (k_slices == 1) finish(part, epilogue);
  });
  if (k_slices == 1) return;
  if constexpr (std::same_as<Out, Widened<Out>>)
    add_partial_results(partial.data(), k_slices - 1, whole);
  finish(whole, epilogue);
}

/// Whether a product of bfloat16 has several blocks for `multiply_in_bands`, which each fit in L2.
/// A taller one has tiles enough to keep the threads busy.
bool suits_bands(std::int64_t m, std::int64_t n, std::int64_t k) {
  return m >= 512 && m <= 4096 && n >= 384 && k >= 256 && k <= 2048 &&
         bfloat16_unit() == BFloat16Unit::dot;
}

/// A thread packs a block of columns of `b`, and takes bands of rows until the block has none left.
/// Each starts at a block of its own and goes round, so at the end it helps the slower ones.
template <class Out>
void multiply_in_bands(const Product<BFloat16, Out>& whole, const PackedPanels<BFloat16>& panels,
                       const BoundEpilogue& epilogue) {
  constexpr std::int64_t rows = 96;
  const std::int64_t blocks = ceil_div(whole.n, whole.k > 1024 ? 128 : 256);
  const std::int64_t columns = ceil_div(whole.n, blocks * 64) * 64;
  const std::int64_t threads = get_num_threads();
  std::vector<std::atomic<std::int64_t>> next_rows(blocks);
  parallel_for(threads, 1, [&](std::int64_t thread, std::int64_t /*end*/) {
    const Scratch<BFloat16> room(
        panels.data == nullptr ? size_of_panels<BFloat16>({whole.m, columns, whole.k}) : 0);
    for (std::int64_t turn = 0; turn < blocks; ++turn) {
      const std::int64_t index = (thread * blocks / threads + turn) % blocks;
      const Product<BFloat16, Out> block = whole.tile(0, index * columns, whole.m, columns);
      PackedPanels<BFloat16> packed = panels.from(0, index * columns);
      for (std::int64_t i = 0; (i = next_rows[index].fetch_add(rows)) < whole.m;) {
        if (packed.data == nullptr)
          packed = pack_b<BFloat16>({block.m, block.n, block.k, block.a, block.b}, room.data());
        const Product<BFloat16, Out> band = block.tile(i, 0, rows, columns);
        gemm(band, packed);
        finish(band, epilogue);
      }
    }
  });
}

}  // namespace

template <class T, class Out>
void gemm(const Product<T, Out>& product, const PackedPanels<T>& panels) {
  if (product.m == 0 || product.n == 0) return;
  if (product.k == 0) return copy_matrix(product.addend, product.c, product.m, product.n);
  if (flips(product)) return multiply_staged(oriented(product), {});
  if (product.c.column_stride == 1 && product.addend.column_stride == 1)
    return multiply(product, panels);
  multiply_staged(oriented(product), panels);
}

template <class T, class Out>
void parallel_gemm(const Product<T, Out>& product, const PackedPanels<T>& panels,
                   const BoundEpilogue& epilogue) {
  if (product_cost(product.m, product.n, product.k) < min_parallel_cost) {
    gemm(product, panels);
    return finish(product, epilogue);
  }
  const Product<T, Out> whole = oriented(product);
  const auto [m, n, k, a, b, c, addend] = whole;
  if constexpr (std::same_as<T, BFloat16>) {
    if (suits_bands(m, n, k)) return multiply_in_bands(whole, panels, epilogue);
  }
  const Tile tile = choose_tile<T>(m, n, k);
  if constexpr (std::floating_point<T>) {
    // Each tile would pack the same small `b` again.
    if (panels.data == nullptr && m > 3 * tile.rows && n * k <= max_shared_b) {
      const Scratch<T> room(packed_size(whole));
      if (room.data() != nullptr)
        return multiply_tiles(whole, tile, pack_b(whole, room.data()), epilogue);
    }
  }
  if (std::same_as<Out, Widened<Out>> || tile.depth == k)
    return multiply_tiles(whole, tile, panels, epilogue);
  // Only a small result is cut along k. Its slices add up before they are rounded.
  const Scratch<Widened<Out>> room(m * n);
  const Matrix<Widened<Out>> sums{room.data(), n};
  copy_matrix(addend, sums, m, n);
  multiply_tiles<T, Widened<Out>>({m, n, k, a, b, sums, sums.as_input()}, tile, panels);
  copy_matrix(sums.as_input(), c, m, n);
  finish(whole, epilogue);
}

template <class T>
std::int64_t packed_size(const Product<T>& product) {
  if (flips(product) || suits_dots(product) || suits_blas(product.m, product.n, product.k))
    return 0;
  return size_of_panels(product);
}

template std::int64_t packed_size(const Product<float>&);
template std::int64_t packed_size(const Product<double>&);
template std::int64_t packed_size(const Product<BFloat16>&);

#define EMBER_INSTANTIATE(T, Out)                                     \
  template void gemm(const Product<T, Out>&, const PackedPanels<T>&); \
  template void parallel_gemm(const Product<T, Out>&, const PackedPanels<T>&, const BoundEpilogue&)
EMBER_INSTANTIATE(float, float);
EMBER_INSTANTIATE(double, double);
EMBER_INSTANTIATE(Float16, Float16);
EMBER_INSTANTIATE(Float16, float);
EMBER_INSTANTIATE(BFloat16, BFloat16);
EMBER_INSTANTIATE(BFloat16, float);
#undef EMBER_INSTANTIATE

}  // namespace ember::detail::cpu
