#include "framework/backend/cpu/gemm/copy_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/gemm/copy_kernels.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/vector/interleave-inl.hpp"
#include "framework/backend/cpu/vector/transpose-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

/// Copies each row in the widest pieces that it can fill. The last overlaps the one before, so no
/// target needs a mask.
template <class S, std::int64_t piece = 64 / sizeof(S)>
HWY_INLINE void copy_rows(Matrix<const S> from, Matrix<S> to, std::int64_t rows,
                          std::int64_t columns) {
  if constexpr (piece > 1) {
    if (columns < piece) return copy_rows<S, piece / 2>(from, to, rows, columns);
  }
  const auto copy_piece = [&](std::int64_t i, std::int64_t j) HWY_ATTR {
    hwy::CopyBytes<piece * sizeof(S)>(from.data + i * from.row_stride + j,
                                      to.data + i * to.row_stride + j);
  };
  if (columns == piece) {
    for (std::int64_t i = 0; i < rows; ++i) copy_piece(i, 0);
    return;
  }
  for (std::int64_t i = 0; i < rows; ++i) {
    copy_piece(i, 0);
    for (std::int64_t j = piece; j < columns - piece; j += piece) copy_piece(i, j);
    copy_piece(i, columns - piece);
  }
}

#if HWY_TARGET != HWY_SCALAR
/// The same from every second column, for four columns or more.
template <class S, std::int64_t piece = hn::MaxLanes(hn::ScalableTag<std::uint8_t>()) / sizeof(S)>
HWY_INLINE void copy_even_columns(Matrix<const S> from, Matrix<S> to, std::int64_t rows,
                                  std::int64_t columns) {
  if constexpr (piece > 4) {
    if (columns < piece) return copy_even_columns<S, piece / 2>(from, to, rows, columns);
  }
  using Bits = hwy::UnsignedFromSize<sizeof(S)>;
  const hn::FixedTag<Bits, piece> tag;
  for (std::int64_t next = 0; next < columns; next += piece) {
    const std::int64_t j = std::min(next, columns - piece);
    for (std::int64_t i = 0; i < rows; ++i) {
      const auto* const source = reinterpret_cast<const Bits*>(from.data + i * from.row_stride);
      // The second vector starts one early, to end on the last element that is wanted.
      const auto low = hn::LoadU(tag, source + 2 * j);
      const auto high = hn::LoadU(tag, source + 2 * j + piece - 1);
      hn::StoreU(
          hn::ConcatLowerLower(tag, hn::ConcatOdd(tag, high, high), hn::ConcatEven(tag, low, low)),
          tag, reinterpret_cast<Bits*>(to.data + i * to.row_stride + j));
    }
  }
}
#endif

/// Rows are too short for the processor's own prefetcher.
template <class From, class To>
HWY_INLINE void convert_rows(Matrix<const From> from, Matrix<To> to, std::int64_t rows,
                             std::int64_t columns) {
  constexpr std::int64_t lanes = Pack<Widened<From>>::lanes;
  constexpr std::int64_t line = 64 / sizeof(From);
  constexpr std::int64_t rows_ahead = 8;
  for (std::int64_t i = 0; i < rows; ++i) {
    const From* const source = &from(i, 0);
    const From* const next = &from(std::min(i + rows_ahead, rows - 1), 0);
    To* const target = &to(i, 0);
    std::int64_t j = 0;
    for (; j + line <= columns; j += line) {
      hwy::Prefetch(next + j);
      for (std::int64_t v = 0; v < line; v += lanes) store(load(source + j + v), target + j + v);
    }
    for (; j < columns; j += lanes) store(load(source + j, columns - j), target + j, columns - j);
  }
}

template <class From, class To>
void copy(Matrix<const From> from, Matrix<To> to, std::int64_t rows, std::int64_t columns) {
  using P = Pack<Widened<From>>;
  if (from.column_stride == 1 && to.column_stride == 1) {
    if constexpr (std::same_as<From, To>) {
      return copy_rows(from, to, rows, columns);
    } else {
      return convert_rows(from, to, rows, columns);
    }
  }
  if (from.column_stride != 2 || to.column_stride != 1 ||
      (std::same_as<From, To> && columns <= 4)) {
    for (std::int64_t j = 0; j < columns; ++j) {
      for (std::int64_t i = 0; i < rows; ++i) to(i, j) = convert<To>(from(i, j));
    }
    return;
  }
#if HWY_TARGET != HWY_SCALAR
  if constexpr (std::same_as<From, To>) return copy_even_columns(from, to, rows, columns);
#endif
  for (std::int64_t i = 0; i < rows; ++i) {
    const From* source = &from(i, 0);
    for (std::int64_t j = 0; j < columns; j += P::lanes) {
      const std::int64_t left = columns - j;
      const std::int64_t span = 2 * left - 1;
      const P high = span > P::lanes ? load(source + 2 * j + P::lanes, span - P::lanes) : 0;
      store(deinterleave(load(source + 2 * j, span), high).first, &to(i, j), left);
    }
  }
}

template <class S>
void copy_transposed(Matrix<const S> from, Matrix<S> to, std::int64_t rows, std::int64_t columns) {
  transpose(from.data, from.row_stride, to.data, to.row_stride, rows, columns);
}

template <class T>
void add(Matrix<const T> from, Matrix<T> to, std::int64_t rows, std::int64_t columns) {
  constexpr std::int64_t lanes = Pack<T>::lanes;
  const std::int64_t vectorised = to.column_stride != 1 ? 0
                                  : has_masked_memory   ? columns
                                                        : columns - columns % lanes;
  for (std::int64_t j = 0; j < vectorised; j += lanes) {
    for (std::int64_t i = 0; i < rows; ++i) {
      T* const sums = to.data + i * to.row_stride + j;
      const Pack<T> terms = load(from.data + i * from.row_stride + j, columns - j);
      store(load(sums, columns - j) + terms, sums, columns - j);
    }
  }
  for (std::int64_t j = vectorised; j < columns; ++j) {
    for (std::int64_t i = 0; i < rows; ++i) to(i, j) += from.data[i * from.row_stride + j];
  }
}

template <class S, class T = Widened<S>>
CopyKernels<S> kernels() {
  return {copy<S, S>, copy_transposed<S>, copy<S, T>, copy<T, S>, add<T>};
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

template <class S>
CopyKernels<S> copy_kernels() {
  return EMBER_FOR_TARGET(kernels<S>)();
}

template CopyKernels<Float16> copy_kernels();
template CopyKernels<BFloat16> copy_kernels();
template CopyKernels<float> copy_kernels();
template CopyKernels<double> copy_kernels();

}  // namespace ember::detail::cpu
#endif
