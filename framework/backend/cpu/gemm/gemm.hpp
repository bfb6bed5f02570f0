#pragma once

#include <algorithm>
#include <cstdint>

#include "framework/backend/cpu/gemm/epilogue.hpp"
#include "framework/core/half.hpp"

namespace ember::detail::cpu {

/// Where the elements of a matrix lie. Strides count elements, and may be 0 for an input.
template <class T>
struct Matrix {
  T* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;

  [[nodiscard]] T& operator()(std::int64_t row, std::int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
  /// The part that starts at this element. A null matrix stays null.
  [[nodiscard]] Matrix from(std::int64_t row, std::int64_t column) const {
    return {data == nullptr ? nullptr : &(*this)(row, column), row_stride, column_stride};
  }
  [[nodiscard]] Matrix transposed() const { return {data, column_stride, row_stride}; }
  [[nodiscard]] Matrix<const T> as_input() const { return {data, row_stride, column_stride}; }
};

/// `c = a @ b + addend`, for `a` [m, k], `b` [k, n] and `c` [m, n]. Products of 16-bit floats add
/// up in float32, and `Out` is either `float` or `T`, to which the sums are rounded once.
template <class T, class Out = T>
struct Product {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  Matrix<const T> a = {};
  Matrix<const T> b = {};
  Matrix<Out> c = {};
  /// Null for none, a bias with one stride of 0, or `c.as_input()` to accumulate.
  Matrix<const Out> addend = {};

  /// The product that gives up to `rows` by `columns` elements of the result, from this one on.
  [[nodiscard]] Product tile(std::int64_t row, std::int64_t column, std::int64_t rows,
                             std::int64_t columns) const {
    return {std::min(rows, m - row),
            std::min(columns, n - column),
            k,
            a.from(row, 0),
            b.from(0, column),
            c.from(row, column),
            addend.from(row, column)};
  }
  /// The partial product over up to `depth` values of k, from `first` on.
  [[nodiscard]] Product k_slice(std::int64_t first, std::int64_t depth) const {
    return {m, n, std::min(depth, k - first), a.from(0, first), b.from(first, 0), c, addend};
  }
  /// The same result, by way of its transpose.
  [[nodiscard]] Product transposed() const {
    return {n, m, k, b.transposed(), a.transposed(), c.transposed(), addend.transposed()};
  }
};

/// The time that a product takes, in multiply-adds. A thin one is bound by memory instead.
[[nodiscard]] constexpr std::int64_t product_cost(std::int64_t m, std::int64_t n, std::int64_t k) {
  return m * n == 0 ? 0 : (m * n + 4 * (m + n)) * k;
}

/// Below this cost, waking another thread takes longer than it saves.
inline constexpr std::int64_t min_parallel_cost = 1 << 18;

/// A copy of a product's `b` as the microkernel reads it, or null. `from` takes any row (for
/// bfloat16, an even one), and columns that are multiples of 64. A product has the same bits with
/// and without it.
template <class T>
using PackedPanels = Matrix<const T>;

/// Computes a product of floats on the calling thread, which may be inside `parallel_for`. It is
/// fastest where `b` and `c` have a column stride of 1.
template <class T, class Out = T>
void gemm(const Product<T, Out>& product, const PackedPanels<T>& panels = {});

/// Splits a product among the threads, in tiles that depend on its shape and strides alone.
template <class T, class Out = T>
void parallel_gemm(const Product<T, Out>& product, const PackedPanels<T>& panels = {},
                   const BoundEpilogue& epilogue = {});

/// The elements that panels of `b` take, or 0 where they would save nothing. Not for float16.
template <class T>
[[nodiscard]] std::int64_t packed_size(const Product<T>& product);

/// Packs `b` into that many elements, for the target in use.
template <class T>
[[nodiscard]] PackedPanels<T> pack_b(const Product<T>& product, T* room);
template <>
[[nodiscard]] PackedPanels<BFloat16> pack_b(const Product<BFloat16>& product, BFloat16* room);

}  // namespace ember::detail::cpu
