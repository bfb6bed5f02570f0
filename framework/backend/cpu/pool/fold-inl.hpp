// Windows along one axis of a flat buffer. Compiled once per target.

#if defined(EMBER_POOL_FOLD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBER_POOL_FOLD_INL
#undef EMBER_POOL_FOLD_INL
#else
#define EMBER_POOL_FOLD_INL
#endif

#include <array>
#include <bit>
#include <cstdint>
#include <utility>

#include "framework/backend/cpu/pool/tiles.hpp"
#include "framework/backend/cpu/vector/pack-inl.hpp"
#include "framework/core/memory/allocator.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {

enum class Fold : std::uint8_t {
  sum,
  max,
  max_with_indices,  ///< each value has a position, kept as an integer's bits in a float's lane
};

/// Every `step`-th element.
template <int step, class T>
HWY_INLINE Pack<T> load_every(const T* from) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (step == 2) {
    return hn::ConcatEven(typename Pack<T>::Tag(), load(from + Pack<T>::lanes).raw, load(from).raw);
  }
#endif
  return load(from);
}

/// The greater of two numbers that are not NaN, and of equal ones the first.
template <class T>
HWY_INLINE Pack<T> greater(Pack<T> first, Pack<T> second) {
  if constexpr (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3) {
    return hn::Max(second.raw, first.raw);  // of two zeros, x86 gives the last operand
  } else {
    return select(second > first, second, first);
  }
}

/// A buffer that windows reduce, one axis after another. Elements at the end of a row, whose
/// windows would run into the next, are computed like any other and never used.
template <class T, Fold fold>
class AxisReducer {
 public:
  /// Loops may run so far beyond their ends.
  static constexpr std::int64_t slack = 256;

  explicit AxisReducer(std::int64_t size)
      : plane_size_((size + 2 * slack) / slack * slack),
        memory_((with_indices ? 6 : 3) * plane_size_) {}

  [[nodiscard]] T* values() const { return values_; }
  /// The position that belongs to a value.
  [[nodiscard]] T* index_of(T* value) const { return value + plane_size_; }

  /// Replaces the first `size` elements by their windows along an axis whose neighbours are `pitch`
  /// apart. The axis has a multiple of the stride as its extent, and the stride divides that.
  void reduce(const WindowAxis& axis, std::int64_t size, std::int64_t pitch) {
    const std::int64_t gap = axis.dilation * pitch;
    // The first pass combines up to seven taps. Each later one combines four windows of `done`
    // taps, and as many single taps as the kernel's next digit in base 4 says.
    int shift =
        (static_cast<int>(std::bit_width(static_cast<std::uint64_t>(axis.kernel))) - 2) / 2 * 2;
    Terms terms;
    std::int64_t done = axis.kernel >> shift;
    for (std::int64_t tap = 0; tap < done; ++tap) terms.add(values_ + tap * gap);
    while (shift > 0) {
      combine<1>(terms, partial_, 1, size - (done - 1) * gap, 0);
      shift -= 2;
      terms = {};
      for (int part = 0; part < 4; ++part) terms.add(partial_ + part * done * gap);
      for (done *= 4; done < axis.kernel >> shift; ++done) terms.add(values_ + done * gap);
    }
    finish(terms, size - (axis.kernel - 1) * gap, pitch, axis.stride);
  }

  bool may_hold_nan = false;  ///< maxima are twice as fast without
  Prefetcher prefetcher;

 private:
  static constexpr bool with_indices = fold == Fold::max_with_indices;
  static constexpr std::int64_t lanes = Pack<T>::lanes;

  /// Arrays to be combined element by element, in the order in which they win ties.
  struct Terms {
    void add(const T* term) { from[count++] = term; }

    std::array<const T*, 7> from = {};
    int count = 0;
  };

  /// The last pass, which of `size` elements keeps the rows that the stride picks.
  void finish(const Terms& terms, std::int64_t size, std::int64_t pitch, std::int64_t stride) {
    if (stride == 1) {
      if (terms.count > 1) combine<1>(terms, values_, 1, size, 0);
      return;
    }
    const std::int64_t rows = ceil_div(size, pitch * stride);
    if (pitch > 2 * lanes) {
      combine<1>(terms, spare_, rows, pitch, pitch * stride);
    } else if (pitch > 1) {
      combine<1, 1>(terms, spare_, rows, pitch, pitch * stride);
    } else if (stride == 2) {
      combine<2>(terms, spare_, 1, rows, 0);
    } else {
      combine<1>(terms, values_, 1, size, 0);
      for (std::int64_t i = 0; i < rows; ++i) {
        spare_[i] = values_[i * stride];
        if constexpr (with_indices) *index_of(spare_ + i) = *index_of(values_ + i * stride);
      }
    }
    std::swap(values_, spare_);
  }

  /// Writes rows of `width` elements, whose terms are `pitch` apart. One row may overwrite a term.
  template <int step, int unroll = 4>
  void combine(const Terms& terms, T* to, std::int64_t rows, std::int64_t width,
               std::int64_t pitch) {
    if constexpr (fold != Fold::sum) {
      if (may_hold_nan) return combine_rows<step, unroll, true>(terms, to, rows, width, pitch);
    }
    combine_rows<step, unroll, false>(terms, to, rows, width, pitch);
  }

  template <int step, int unroll, bool with_nan>
  HWY_NOINLINE void combine_rows(const Terms terms, T* to, std::int64_t rows, std::int64_t width,
                                 std::int64_t pitch) {
    const std::int64_t plane_size = plane_size_;
    Prefetcher ahead = prefetcher;
    for (std::int64_t row = 0; row < rows; ++row, to += width) {
      for (std::int64_t i = 0; i < width; i += unroll * lanes) {
        ahead.step();
        const std::int64_t start = row * pitch + i * step;
        Pack<T> value[unroll];
        Pack<T> index[unroll];
        for (int u = 0; u < unroll; ++u) {
          const T* from = terms.from[0] + start + u * step * lanes;
          value[u] = load_every<step>(from);
          if constexpr (with_indices) index[u] = load_every<step>(from + plane_size);
        }
        for (int term = 1; term < terms.count; ++term) {
          for (int u = 0; u < unroll; ++u) {
            const T* from = terms.from[term] + start + u * step * lanes;
            take<step, with_nan>(from, plane_size, value[u], index[u]);
          }
        }
        for (int u = 0; u < unroll; ++u) {
          store(value[u], to + i + u * lanes);
          if constexpr (with_indices) store(index[u], to + plane_size + i + u * lanes);
        }
      }
    }
    prefetcher = ahead;
  }

  /// Combines one more term into `value` and its `index`.
  template <int step, bool with_nan>
  HWY_INLINE static void take(const T* from, std::int64_t plane_size, Pack<T>& value,
                              Pack<T>& index) {
    const Pack<T> next = load_every<step>(from);
    if constexpr (with_indices) {
      const Mask<T> stays = with_nan ? value >= next || isnan(value) : value >= next;
      index = select(stays, index, load_every<step>(from + plane_size));
    }
    if constexpr (fold == Fold::sum) {
      value = value + next;
    } else {
      value = with_nan ? maximum(value, next) : greater(value, next);
    }
  }

  std::int64_t plane_size_;
  Scratch<T> memory_;
  T* values_ = memory_.data();
  T* partial_ = values_ + (with_indices ? 2 : 1) * plane_size_;
  T* spare_ = partial_ + (with_indices ? 2 : 1) * plane_size_;
};

}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
