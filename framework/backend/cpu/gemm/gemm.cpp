// Chooses the route of a matrix product, and shares a large one among the threads.

#include "framework/backend/cpu/gemm.hpp"

#include <algorithm>

#include "framework/backend/cpu/blas.hpp"
#include "framework/backend/cpu/gemm_kernels.hpp"
#include "framework/backend/simd.hpp"
#include "framework/core/allocator.hpp"
#include "framework/core/parallel.hpp"
#include "framework/core/shape.hpp"

namespace ember::detail::cpu {
namespace {

/// Up to this many rows, dot products cost less than transposing `b`.
constexpr std::int64_t most_rows_for_dots = 4;

/// A null source stands for zeros.
template <class T>
void copy_matrix(Matrix<const T> from, Matrix<T> to, std::int64_t rows, std::int64_t columns) {
  for (std::int64_t i = 0; i < rows; ++i) {
    for (std::int64_t j = 0; j < columns; ++j) to(i, j) = from.data == nullptr ? 0 : from(i, j);
  }
}

/// The product or its transpose, whichever has longer vectors along the rows of its result.
template <class T>
Product<T> oriented(const Product<T>& product) {
  const bool by_columns = product.c.row_stride == 1 && product.c.column_stride != 1;
  const bool flip = product.m > 1 && (product.n == 1 || by_columns);
  Product<T> result = flip ? product.transposed() : product;
  // The stride of a lone element is free to choose.
  if (result.n == 1) result.c.column_stride = result.addend.column_stride = 1;
  return result;
}

/// On AVX2 and AVX-512 our kernel is level with OpenBLAS on large products and faster on others,
/// and it does not depend on OpenBLAS knowing the processor. It is not tuned for the other targets.
bool suits_blas(std::int64_t m, std::int64_t n, std::int64_t k) {
  const SimdTarget target = simd_target();
  return target != SimdTarget::avx2 && target != SimdTarget::avx512 && std::min({m, n, k}) >= 48;
}

/// Takes what the kernels take; see gemm_kernels.hpp.
template <class T>
void multiply(Product<T> product) {
  if (suits_blas(product.m, product.n, product.k) && multiply_by_blas(product)) return;
  if (product.m > most_rows_for_dots || product.b.row_stride != 1 || product.k < 16) {
    return multiply_by_panels(product);
  }
  if (product.a.column_stride == 1) return multiply_by_dots(product);
  const Scratch<T> rows(product.m * product.k);
  copy_matrix<T>(product.a, {rows.data(), product.k}, product.m, product.k);
  product.a = {rows.data(), product.k};
  multiply_by_dots(product);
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

/// Halves the product while that is cheap. Each tile copies its part of `b`, so a cut between
/// columns costs less than one between rows. A cut along k costs a pass over the result.
Tile choose_tile(std::int64_t m, std::int64_t n, std::int64_t k) {
  Tile tile{m, n, k};
  for (std::int64_t tiles = 1; tiles < 256; tiles *= 2) {
    // The more tiles there are already, the more work a further cut must leave in each.
    if (product_cost(tile.rows, tile.columns, tile.depth) < least_shared_cost * tiles) break;
    // Thin products stream through memory, which goes fastest in long rows.
    const bool thin = std::min(tile.rows, tile.depth) <= 16;
    const bool wide = tile.columns >= (thin ? 1024 : tiles < 4 ? 128 : 512);
    const bool tall = tile.rows >= (tiles < 4 ? 32 : 256);
    if (tile.depth >= 1024 && tile.depth >= 16 * std::max(m, n)) {
      tile.depth = halved(tile.depth, 64);
    } else if (tall && (!wide || thin || tile.rows > 4 * tile.columns)) {
      tile.rows = halved(tile.rows, 6);
    } else if (wide) {
      tile.columns = halved(tile.columns, 64);
    } else {
      break;
    }
  }
  return tile;
}

/// Adds `count` contiguous matrices to the result, in order.
template <class T>
void add_partial_results(const T* partial, std::int64_t count, const Product<T>& product) {
  for (std::int64_t row = 0; row < count * product.m; ++row) {
    const Matrix<T> to = product.c.from(row % product.m, 0);
    for (std::int64_t j = 0; j < product.n; ++j) to(0, j) += partial[row * product.n + j];
  }
}

}  // namespace

template <class T>
void gemm(const Product<T>& product) {
  if (product.m == 0 || product.n == 0) return;
  if (product.k == 0) return copy_matrix(product.addend, product.c, product.m, product.n);
  Product<T> plain = oriented(product);
  const Matrix<T> result = plain.c;
  const bool scattered = result.column_stride != 1;
  const Scratch<T> staging(scattered ? plain.m * plain.n : 0);
  if (scattered) plain.c = {staging.data(), plain.n};
  if (plain.addend.data != nullptr && plain.addend.column_stride != 1) {
    copy_matrix(plain.addend, plain.c, plain.m, plain.n);
    plain.addend = plain.c.as_input();
  }
  multiply(plain);
  if (scattered) copy_matrix(plain.c.as_input(), result, plain.m, plain.n);
}

template <class T>
void parallel_gemm(const Product<T>& product) {
  if (product_cost(product.m, product.n, product.k) < least_shared_cost) return gemm(product);
  const Product<T> whole = oriented(product);
  const Tile tile = choose_tile(whole.m, whole.n, whole.k);
  const std::int64_t down = ceil_div(whole.m, tile.rows);
  const std::int64_t across = ceil_div(whole.n, tile.columns);
  const std::int64_t layers = ceil_div(whole.k, tile.depth);
  const Scratch<T> partial((layers - 1) * whole.m * whole.n);
  parallel_for(layers * down * across, 1, [&](std::int64_t task, std::int64_t /*end*/) {
    const std::int64_t layer = task / (down * across);
    const std::int64_t i = task / across % down * tile.rows;
    const std::int64_t j = task % across * tile.columns;
    Product<T> part = whole.layer(layer * tile.depth, tile.depth);
    if (layer > 0) {
      part.c = {&partial[(layer - 1) * whole.m * whole.n], whole.n};
      part.addend = {};
    }
    gemm(part.tile(i, j, tile.rows, tile.columns));
  });
  add_partial_results(partial.data(), layers - 1, whole);
}

template void gemm(const Product<float>&);
template void gemm(const Product<double>&);
template void parallel_gemm(const Product<float>&);
template void parallel_gemm(const Product<double>&);

}  // namespace ember::detail::cpu
