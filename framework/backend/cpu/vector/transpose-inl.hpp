// Transposes matrices, a square of vectors at a time. Compiled once per target.

#if defined(EMBER_TRANSPOSE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBER_TRANSPOSE_INL
#undef EMBER_TRANSPOSE_INL
#else
#define EMBER_TRANSPOSE_INL
#endif

#include <algorithm>
#include <utility>

#include "framework/backend/cpu/vector/pack-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {

/// Swaps the blocks off the diagonal of each square of two by two blocks, and then does the same
/// within the blocks. Highway has no shuffle of two whole vectors.
template <int Block, class T, int... Lane>
HWY_INLINE void swap_blocks(Pack<T>* rows, std::integer_sequence<int, Lane...> all) {
  if constexpr (Block > 0) {
    constexpr int lanes = sizeof...(Lane);
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) {
      if ((i & Block) != 0) continue;
      const auto upper = rows[i].raw.raw, lower = rows[i + Block].raw.raw;
      rows[i].raw.raw = __builtin_shufflevector(
          upper, lower, ((Lane & Block) == 0 ? Lane : lanes + Lane - Block)...);
      rows[i + Block].raw.raw = __builtin_shufflevector(
          upper, lower, ((Lane & Block) == 0 ? Lane + Block : lanes + Lane)...);
    }
    swap_blocks<Block / 2>(rows, all);
  }
}

/// `transpose` for up to one vector each way. Constant extents leave out the work that they save.
template <bool Pads, class From, class To>
HWY_INLINE void transpose_square(const From* from, std::int64_t from_stride, To* to,
                                 std::int64_t to_stride, std::int64_t rows, std::int64_t columns) {
  using P = Pack<Widened<From>>;
  P square[P::lanes];
#pragma GCC unroll 16
  for (int i = 0; i < P::lanes; ++i) {
    if (i < rows) square[i] = load(from + i * from_stride, columns);
  }
  swap_blocks<P::lanes / 2>(square, std::make_integer_sequence<int, P::lanes>());
#pragma GCC unroll 16
  for (int j = 0; j < P::lanes; ++j) {
    if (j < columns) store(square[j], to + j * to_stride, Pads ? P::lanes : rows);
  }
}

/// Writes the transpose of a matrix of `rows` by `columns`. With `Pads`, zeros fill the rows of the
/// result up to whole vectors.
template <bool Pads = false, class From, class To>
HWY_NOINLINE void transpose(const From* from, std::int64_t from_stride, To* to,
                            std::int64_t to_stride, std::int64_t rows, std::int64_t columns) {
  constexpr std::int64_t lanes = Pack<Widened<From>>::lanes;
  for (std::int64_t i = 0; i < rows; i += lanes) {
    for (std::int64_t j = 0; j < columns; j += lanes) {
      const From* const source = from + i * from_stride + j;
      To* const target = to + j * to_stride + i;
      if (rows - i >= lanes && columns - j >= lanes) {
        transpose_square<Pads>(source, from_stride, target, to_stride, lanes, lanes);
      } else {
        transpose_square<Pads>(source, from_stride, target, to_stride, rows - i, columns - j);
      }
    }
  }
}

}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
