// Copies, repeats, reverses and transposes rows, for each size of element and target.

#include "framework/backend/cpu/elementwise/block_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/elementwise/block_kernels.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/vector/transpose-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

/// Fills contiguous rows in the widest pieces that fit, from elements that are `step` apart. The
/// last piece overlaps the one before, so no target needs a mask.
template <int step, class Word, std::int64_t piece = 64 / sizeof(Word)>
void move_in_pieces(const MovedBlock& block) {
  const auto [from, from_steps, to, to_steps, rows, columns] = block;
  if constexpr (piece > 1) {
    if (columns < piece) return move_in_pieces<step, Word, piece / 2>(block);
  }
  const auto move_piece = [](const Word* source, Word* target) HWY_ATTR {
    Word words[piece];
#pragma GCC unroll 1
    for (std::int64_t lane = 0; lane < piece; ++lane) words[lane] = source[lane * step];
    hwy::CopyBytes<sizeof words>(words, target);
  };
  const std::int64_t last = columns - piece;
  for (std::int64_t i = 0; i < rows; ++i) {
    const Word* const source = static_cast<const Word*>(from) + i * from_steps.row;
    Word* const target = static_cast<Word*>(to) + i * to_steps.row;
    for (std::int64_t j = 0; j < last; j += piece) move_piece(source + j * step, target + j);
    move_piece(source + last * step, target + last);
  }
}

/// A call for each square: within a loop, g++ would keep every row's two addresses in memory.
template <class T>
HWY_NOINLINE void move_square(const T* from, std::int64_t from_stride, T* to,
                              std::int64_t to_stride) {
  transpose_square<false>(from, from_stride, to, to_stride, Pack<T>::lanes, Pack<T>::lanes);
}

/// For a source whose columns are contiguous.
template <class T>
void move_transposed(const MovedBlock& block) {
  constexpr std::int64_t lanes = Pack<T>::lanes;
  const auto [from, from_steps, to, to_steps, rows, columns] = block;
  for (std::int64_t i = 0; i < rows; i += lanes) {
    for (std::int64_t j = 0; j < columns; j += lanes) {
      const T* const source = static_cast<const T*>(from) + i + j * from_steps.column;
      T* const target = static_cast<T*>(to) + i * to_steps.row + j;
      if (rows - i >= lanes && columns - j >= lanes) {
        move_square(source, from_steps.column, target, to_steps.row);
      } else {
        transpose_square<false>(source, from_steps.column, target, to_steps.row, columns - j,
                                rows - i);
      }
    }
  }
}

template <class Word>
void move_block(const MovedBlock& block) {
  const auto [from, from_steps, to, to_steps, rows, columns] = block;
  if (to_steps.column == 1) {
    if (from_steps.column == 1) return move_in_pieces<1, Word>(block);
    if (from_steps.column == 0) return move_in_pieces<0, Word>(block);
    if (from_steps.column == -1) return move_in_pieces<-1, Word>(block);
    if constexpr (sizeof(Word) >= sizeof(float) && !is_scalar_target) {
      using T = std::conditional_t<sizeof(Word) == sizeof(float), float, double>;
      if (from_steps.row == 1 && 2 * rows >= Pack<T>::lanes) return move_transposed<T>(block);
    }
  }
  for (std::int64_t i = 0; i < rows; ++i) {
    const Word* const source = static_cast<const Word*>(from) + i * from_steps.row;
    Word* const target = static_cast<Word*>(to) + i * to_steps.row;
#pragma GCC unroll 4
    for (std::int64_t j = 0; j < columns; ++j)
      target[j * to_steps.column] = source[j * from_steps.column];
  }
}

BlockKernel mover_for(std::int64_t size) {
  switch (size) {
    case 1: return move_block<std::uint8_t>;
    case 2: return move_block<std::uint16_t>;
    case 4: return move_block<std::uint32_t>;
    default: return move_block<std::uint64_t>;
  }
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

BlockKernel block_kernel(std::int64_t size) { return EMBER_FOR_TARGET(mover_for)(size); }

}  // namespace ember::detail::cpu
#endif
