// Products of 16-bit floats, for each target. They add up in float32 and round once.

#include <algorithm>

#include "framework/backend/cpu/gemm/bfloat16_unit.hpp"
#include "framework/backend/cpu/gemm/copy_kernels.hpp"
#include "framework/backend/cpu/gemm/gemm_kernels.hpp"
#include "framework/core/memory/allocator.hpp"
#include "framework/core/shape.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/gemm/half_kernels.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/gemm/amx-inl.hpp"
#include "framework/backend/cpu/gemm/microkernels-inl.hpp"
#include "framework/backend/cpu/gemm/pairs-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr std::int64_t lanes = Pack<float>::lanes;

/// Up to this many rows, reading `b` in place costs less than packing it.
constexpr std::int64_t max_streamed_rows = 4;

/// A float32 copy of `x` in `room`, with its contiguous axis kept contiguous.
template <class T>
Matrix<const float> widen(Matrix<const T> x, std::int64_t rows, std::int64_t columns, float* room) {
  if (x.row_stride == 1 && x.column_stride != 1)
    return widen(x.transposed(), columns, rows, room).transposed();
  copy_kernels<T>().widen(x, {room, columns}, rows, columns);
  return {room, columns};
}

/// Starts contiguous `sums` at the addend.
template <class T, class Out>
void begin_sums(float* sums, const Product<T, Out>& tile) {
  if (tile.addend.data == nullptr) {
    std::fill_n(sums, tile.m * tile.n, 0);
  } else {
    copy_kernels<Out>().widen(tile.addend, {sums, tile.n}, tile.m, tile.n);
  }
}

template <class T, class Out>
void finish(const float* sums, const Product<T, Out>& tile) {
  copy_kernels<Out>().narrow({sums, tile.n}, tile.c, tile.m, tile.n);
}

/// Widens a block of each operand at a time, which stays in L2 for the product of floats.
template <class T, class Out>
void by_widened_blocks(const Product<T, Out>& product) {
  const std::int64_t rows = even_share(product.m, 288, 6);
  const std::int64_t columns = even_share(product.n, 512, 64);
  const std::int64_t depth = even_share(product.k, block_depth);
  const Scratch<float> left(rows * depth);
  const Scratch<float> right(depth * columns);
  const Scratch<float> sums(rows * columns);
  for (std::int64_t j = 0; j < product.n; j += columns) {
    for (std::int64_t i = 0; i < product.m; i += rows) {
      const Product<T, Out> tile = product.tile(i, j, rows, columns);
      const Matrix<float> c{sums.data(), tile.n};
      const bool adds = tile.addend.data != nullptr;
      if (adds) begin_sums(c.data, tile);
      for (std::int64_t p = 0; p < product.k; p += depth) {
        const auto [m, n, k, a, b, out, addend] = tile.k_slice(p, depth);
        gemm<float>({m, n, k, widen(a, m, k, left.data()), widen(b, k, n, right.data()), c,
                     adds || p > 0 ? c.as_input() : Matrix<const float>()});
      }
      finish(sums.data(), tile);
    }
  }
}

/// Adds `Depth` rows of `b`, scaled by elements of `a`, to contiguous `sums`.
template <int Depth, class T, class Out>
void add_rows(const Product<T, Out>& slice, float* sums) {
  const auto [m, n, k, a, b, c, addend] = slice;
  float factors[max_streamed_rows][Depth];
  for (std::int64_t i = 0; i < m; ++i) {
    for (int p = 0; p < Depth; ++p) factors[i][p] = a(i, p);
  }
  for (std::int64_t j = 0; j < n; j += lanes) {
    Pack<float> rows[Depth];
#pragma GCC unroll 8
    for (int p = 0; p < Depth; ++p) rows[p] = load(b.data + p * b.row_stride + j, n - j);
    for (std::int64_t i = 0; i < m; ++i) {
      Pack<float> sum = load(sums + i * n + j, n - j);
#pragma GCC unroll 8
      for (int p = 0; p < Depth; ++p) sum = mul_add(rows[p], factors[i][p], sum);
      store(sum, sums + i * n + j, n - j);
    }
  }
}

/// For a few rows: streams through the rows of `b` once, and keeps the sums in L1.
template <class T, class Out>
void by_rows(const Product<T, Out>& product) {
  constexpr std::int64_t room = 4096;
  constexpr int depth = 8;
  alignas(64) float sums[room];
  const std::int64_t columns = room / product.m / 64 * 64;
  for (std::int64_t j = 0; j < product.n; j += columns) {
    const Product<T, Out> tile = product.tile(0, j, product.m, columns);
    begin_sums(sums, tile);
    std::int64_t p = 0;
    for (; p + depth <= tile.k; p += depth) add_rows<depth>(tile.k_slice(p, depth), sums);
    for (; p < tile.k; ++p) add_rows<1>(tile.k_slice(p, 1), sums);
    finish(sums, tile);
  }
}

template <class T, class Out>
bool suits_rows(const Product<T, Out>& product) {
  return product.m <= max_streamed_rows && product.b.column_stride == 1;
}

/// The depth of packed panels, in whole steps of AMX.
std::int64_t padded_depth(std::int64_t k) { return ceil_div(k, 32) * 32; }

/// Only the units that multiply pairs read packed panels.
std::int64_t paired_size(const Product<BFloat16>& product) {
  if (HWY_TARGET != HWY_AVX3 || bfloat16_unit() == BFloat16Unit::none || suits_rows(product))
    return 0;
  return ceil_div(product.n, 64) * 64 * padded_depth(product.k);
}

PackedPanels<BFloat16> pack_paired([[maybe_unused]] const Product<BFloat16>& product,
                                   [[maybe_unused]] BFloat16* to) {
#if HWY_TARGET == HWY_AVX3
  const bool on_amx = bfloat16_unit() == BFloat16Unit::amx;
  const PackedPanels<BFloat16> packed{to, on_amx ? amx::side : nr<Pair>, padded_depth(product.k)};
  const Scratch<Pair> room(lanes * packed.column_stride / 2);
  if (on_amx) std::fill_n(to, paired_size(product), BFloat16{});  // AMX reads the padding
  (on_amx ? pack_pairs<amx::side> : pack_pairs<nr<Pair>>)(panels_in(packed, 0, 0), product.b,
                                                          product.k, product.n, room.data());
  return packed;
#else
  return {};
#endif
}

template <class T, class Out>
void panels_route(const Product<T, Out>& product, [[maybe_unused]] const PackedPanels<T>& packed) {
  if (suits_rows(product)) return by_rows(product);
#if HWY_TARGET == HWY_AVX3
  if constexpr (std::same_as<T, BFloat16>) {
    const BFloat16Unit unit = bfloat16_unit();
    if (unit == BFloat16Unit::amx) return amx::multiply(product, packed);
    if (unit == BFloat16Unit::dot) return by_panels_of_pairs(product, packed);
  }
#endif
  by_widened_blocks(product);
}

template <class T, class Out>
void dots_route(const Product<T, Out>& product) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (std::same_as<T, BFloat16>) {
    const auto [m, n, k, a, b, c, addend] = product;
    if (bfloat16_unit() != BFloat16Unit::none && lies_in_pairs(a, k) &&
        lies_in_pairs(b.transposed(), k)) {
      return by_dots(Product<Pair, Out>{m, n, k / 2, as_pairs(a),
                                        as_pairs(b.transposed()).transposed(), c, addend});
    }
  }
#endif
  by_dots(product);
}

template <class HalfProduct>
void multiply(const HalfProduct& product, const decltype(HalfProduct::b)& packed, bool by_dots) {
  by_dots ? dots_route(product) : panels_route(product, packed);
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

template <class T, class Out>
void multiply_halves(const Product<T, Out>& product, const PackedPanels<T>& panels, bool by_dots) {
  using HalfProduct = Product<T, Out>;
  EMBER_FOR_TARGET(multiply<HalfProduct>)(product, panels, by_dots);
}

template <>
std::int64_t size_of_panels(const Product<BFloat16>& product) {
  return EMBER_FOR_TARGET(paired_size)(product);
}

template <>
PackedPanels<BFloat16> pack_b(const Product<BFloat16>& product, BFloat16* room) {
  return EMBER_FOR_TARGET(pack_paired)(product, room);
}

template void multiply_halves(const Product<Float16>&, const PackedPanels<Float16>&, bool);
template void multiply_halves(const Product<Float16, float>&, const PackedPanels<Float16>&, bool);
template void multiply_halves(const Product<BFloat16>&, const PackedPanels<BFloat16>&, bool);
template void multiply_halves(const Product<BFloat16, float>&, const PackedPanels<BFloat16>&, bool);

}  // namespace ember::detail::cpu
#endif
