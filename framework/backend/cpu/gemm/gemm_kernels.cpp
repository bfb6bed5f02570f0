// Blocks and packs products of floats and doubles, for each target.

#include "framework/backend/cpu/gemm/gemm_kernels.hpp"

#include <algorithm>
#include <iterator>

#include "framework/core/memory/allocator.hpp"
#include "framework/core/shape.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/gemm/gemm_kernels.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/gemm/microkernels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr std::int64_t block_bytes = 256 << 10;

/// Copies a block of `b` into consecutive panels, and fills up the last vector.
template <class T>
PackedPanels<T> pack_panels(Matrix<const T> b, std::int64_t depth, std::int64_t columns,
                            T* panels) {
  constexpr std::int64_t lanes = Pack<T>::lanes;
  constexpr std::int64_t width = nr<T>;
  const auto top_of = [&](std::int64_t j) {
    return panels + j / width * width * depth + j % width;
  };
  if (b.column_stride != 1) {
    for (std::int64_t j = 0; j < columns; j += lanes) {
      gather_columns<width>(b.from(0, j), depth, columns - j, top_of(j));
    }
    return {panels, width, depth};
  }
  for (std::int64_t p = 0; p < depth; ++p) {
    const T* row = b.data + p * b.row_stride;
    std::int64_t j = 0;
    for (; j + width <= columns; j += width) {
      for (std::int64_t v = 0; v < width; v += lanes)
        store(load(row + j + v), panels + j * depth + p * width + v);
    }
    for (; j < columns; j += lanes) store(load(row + j, columns - j), top_of(j) + p * width);
  }
  return {panels, width, depth};
}

/// Whether a matrix is so large that it is unlikely to be in L2.
template <class T>
bool is_distant(std::int64_t rows, std::int64_t columns) {
  return rows * columns * std::int64_t{sizeof(T)} >= block_bytes / 4;
}

/// Multiplies by one block of `b`: its columns before `in_place` from where they are, and the
/// others from `panels`. Each sliver prefetches for the next, and a share of `later`.
template <class T>
void multiply_block(const Product<T>& block, std::int64_t in_place, PackedPanels<T> panels,
                    Lookahead& later) {
  constexpr std::int64_t width = nr<T>;
  const bool fetches_a = block.a.column_stride == 1 && is_distant<T>(block.m, block.k);
  const bool fetches_c = block.addend.data != block.c.data && is_distant<T>(block.m, block.n);
  const auto for_each_tile = [&](std::int64_t i, std::int64_t rows, auto lines) HWY_ATTR {
    for (std::int64_t j = 0; j < block.n; j += width) {
      Product<T> tile = block.tile(i, j, rows, width);
      if (j >= in_place) tile.b = {&panels(0, j - in_place), width};
      multiply_tile(tile, lines());
    }
  };
  if (!fetches_a && !fetches_c && later.empty()) {
    for (std::int64_t i = 0; i < block.m; i += sliver_height(block.m - i))
      for_each_tile(i, sliver_height(block.m - i), [] { return CacheLines(); });
    return;
  }
  later.divide(ceil_div(block.m, mr));
  Lookahead next;
  for (std::int64_t i = 0, rows = 0; i < block.m; i += rows) {
    rows = sliver_height(block.m - i);
    next.clear();
    if (const std::int64_t more = sliver_height(block.m - i - rows); more > 0) {
      if (fetches_a) next.add(block.a.from(i + rows, 0), more, block.k);
      if (fetches_c) next.add(block.c.from(i + rows, 0), more, block.n);
    }
    next.add(later.take_share());
    next.divide(ceil_div(block.n, width));
    for_each_tile(i, rows, [&] { return next.take_share(); });
  }
}

/// The same for an `a` with a large column stride, which would spend a cache line and a TLB entry
/// on a few elements each. Its rows are packed first, a band at a time.
template <class T>
void multiply_block_packing_a(const Product<T>& block, std::int64_t in_place,
                              PackedPanels<T> panels, Lookahead& later) {
  constexpr std::int64_t height = 48;
  const Scratch<T> copy(height * block.k);
  later.divide(ceil_div(block.m, height));
  Lookahead next;
  for (std::int64_t i = 0; i < block.m; i += height) {
    Product<T> band = block.tile(i, 0, height, block.n);
    for (std::int64_t p = 0; p < band.k; ++p) {
      for (std::int64_t row = 0; row < band.m; row += Pack<T>::lanes) {
        store(load(&band.a(row, p), band.m - row), &copy[p * height + row]);
      }
    }
    band.a = {copy.data(), 1, height};
    next.clear();
    if (i + height < block.m)
      next.add(block.a.from(i + height, 0), std::min(height, block.m - i - height), block.k);
    next.add(later.take_share());
    multiply_block(band, in_place, panels, next);
  }
}

/// How many columns of `b` are better read in place than packed. Rows of whole vectors that lie
/// close together are nearly as fast as panels, so a copy that is used `once` needs many slivers.
template <class T>
std::int64_t columns_in_place(const Product<T>& block, bool once) {
  const std::int64_t stride = block.b.row_stride;
  const bool cached = block.k * stride * std::int64_t{sizeof(T)} <= 32 << 10;
  const bool close = stride <= 8 * nr<T> && stride % Pack<T>::lanes == 0;
  const std::int64_t slivers = once && close ? 32 : 2;
  if (block.b.column_stride != 1 || (block.m > slivers * mr && !cached)) return 0;
  return block.n % Pack<T>::lanes == 0 ? block.n : block.n - block.n % nr<T>;
}

/// A few columns beyond the last whole vector would take as long as a vector. This is how many are
/// better done as dot products.
template <class T>
std::int64_t tail_columns(const Product<T>& block) {
  const std::int64_t tail = block.n % Pack<T>::lanes;
  const bool pays = block.n > tail && tail <= Pack<T>::lanes / 4 && block.k >= 16 * tail + 32;
  return pays && block.a.column_stride == 1 && block.m > 2 * mr ? tail : 0;
}

template <class T>
void multiply_tail_columns(Product<T> block) {
  T columns[(Pack<T>::lanes / 4 + 1) * block_depth];
  for (std::int64_t p = 0; p < block.k; ++p) {
    for (std::int64_t j = 0; j < block.n; ++j) columns[j * block.k + p] = block.b(p, j);
  }
  block.b = {columns, 1, block.k};
  by_dots(block.transposed());
}

/// Takes a block's `b` from `packed`, or else packs those of its columns for which that pays.
template <class T>
void multiply_by_block(const Product<T>& block, PackedPanels<T> packed, Lookahead& later) {
  constexpr std::int64_t width = nr<T>;
  // The more panels read a copy of `a`, the sooner it pays.
  const std::int64_t max_span = block.n > 2 * width ? block_bytes : 2 * block_bytes;
  const bool packs_a = block.a.row_stride == 1 && block.n > width &&
                       block.k * block.a.column_stride * std::int64_t{sizeof(T)} > max_span;
  const auto multiply = packs_a ? multiply_block_packing_a<T> : multiply_block<T>;
  if (packed.data != nullptr) return multiply(block, 0, packed, later);
  const std::int64_t in_place = columns_in_place(block, true);
  const std::int64_t copied = block.n - in_place;
  if (copied == 0) return multiply(block, in_place, {}, later);
  const auto pack_into = [&](T* room) HWY_ATTR {
    multiply(block, in_place, pack_panels(block.b.from(0, in_place), block.k, copied, room), later);
  };
  // The allocator would take as long as a tiny product.
  alignas(64) T on_stack[4096];
  const std::int64_t size = ceil_div(copied, width) * width * block.k;
  size <= std::ssize(on_stack) ? pack_into(on_stack) : pack_into(Scratch<T>(size).data());
}

template <class T>
void by_panels(const Product<T>& product, const PackedPanels<T>& packed) {
  constexpr std::int64_t width = nr<T>;
  // With few rows `b` is read in place and only once, so a block is a few whole rows of it.
  const bool streams = product.m <= 2 * mr && product.b.column_stride == 1 && product.n > 4 * width;
  const std::int64_t most = streams ? 16 : block_depth;
  const std::int64_t depth = product.k <= most ? product.k : even_share(product.k, most);
  const std::int64_t columns =
      product.n <= width ? width : block_bytes / std::int64_t{sizeof(T)} / depth / width * width;
  const bool b_is_distant = product.k * product.n * std::int64_t{sizeof(T)} >= 2 * block_bytes;
  Lookahead later;
  for (std::int64_t j = 0; j < product.n; j += columns) {
    for (std::int64_t p = 0; p < product.k; p += depth) {
      Product<T> block = product.tile(0, j, product.m, columns).k_slice(p, depth);
      if (p > 0) block.addend = block.c.as_input();
      const std::int64_t head = block.n - tail_columns(block);
      later.clear();
      if (p + depth < product.k && product.m > 2 * mr && b_is_distant) {
        const Product<T> next = product.tile(0, j, 128, columns).k_slice(p + depth, depth);
        if (packed.data == nullptr) later.add(next.b, next.k, next.n);
        if (next.a.column_stride != 1) later.add(next.a, next.m, next.k);
      }
      multiply_by_block(block.tile(0, 0, block.m, head), packed.from(p, j), later);
      // The tail comes last, when `a` is in the cache: it has too little work to hide a fetch.
      if (head < block.n) multiply_tail_columns(block.tile(0, head, block.m, block.n));
    }
  }
}

template <class T>
void fetching(const Product<T>& product, const PackedPanels<T>& panels, CacheLines ahead) {
  const std::int64_t depth = even_share(product.k, block_depth);
  std::size_t tiles =
      ceil_div(product.k, depth) * ceil_div(product.m, mr) * ceil_div(product.n, nr<T>);
  for (std::int64_t p = 0; p < product.k; p += depth) {
    for (std::int64_t i = 0; i < product.m; i += sliver_height(product.m - i)) {
      for (std::int64_t j = 0; j < product.n; j += nr<T>) {
        Product<T> tile = product.tile(i, j, sliver_height(product.m - i), nr<T>).k_slice(p, depth);
        tile.b = {&panels(p, j), nr<T>};
        if (p > 0) tile.addend = tile.c.as_input();
        const CacheLines share = ahead.first(tiles > 1 ? ahead.size() / tiles-- : ahead.size());
        multiply_tile(tile, share);
        ahead = ahead.subspan(share.size());
      }
    }
  }
}

template <class T>
std::int64_t panels_size(const Product<T>& product) {
  const bool streams = product.m <= 2 * mr && product.b.column_stride == 1 && product.n > nr<T>;
  if (streams || columns_in_place(product, false) == product.n) return 0;
  return ceil_div(product.n, nr<T>) * nr<T> * product.k;
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

template <class T>
void multiply_by_panels(const Product<T>& product, const PackedPanels<T>& panels) {
  EMBER_FOR_TARGET(by_panels<T>)(product, panels);
}

template <class T>
void multiply_fetching(const Product<T>& product, const PackedPanels<T>& panels, CacheLines ahead) {
  EMBER_FOR_TARGET(fetching<T>)(product, panels, ahead);
}

template <class T>
std::int64_t size_of_panels(const Product<T>& product) {
  return EMBER_FOR_TARGET(panels_size<T>)(product);
}

template <class T>
PackedPanels<T> pack_b(const Product<T>& product, T* room) {
  return EMBER_FOR_TARGET(pack_panels<T>)(product.b, product.k, product.n, room);
}

template <class T>
void multiply_by_dots(const Product<T>& product) {
  EMBER_FOR_TARGET(by_dots<T>)(product);
}

#define EMBER_INSTANTIATE(T)                                                              \
  template void multiply_by_panels(const Product<T>&, const PackedPanels<T>&);            \
  template void multiply_fetching(const Product<T>&, const PackedPanels<T>&, CacheLines); \
  template std::int64_t size_of_panels(const Product<T>&);                                \
  template PackedPanels<T> pack_b(const Product<T>&, T*);                                 \
  template void multiply_by_dots(const Product<T>&)
EMBER_INSTANTIATE(float);
EMBER_INSTANTIATE(double);
#undef EMBER_INSTANTIATE

}  // namespace ember::detail::cpu
#endif
