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

#include "framework/backend/cpu/pack-inl.hpp"
#include "framework/backend/cpu/pool_tiles.hpp"
#include "framework/core/allocator.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {

enum class Fold : std::uint8_t {
  sum,
  max,
  placed_max,  ///< each value has a position, kept as an integer's bits in a float's lane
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
class Folder {
 public:
  /// Loops may run so far beyond their ends.
  static constexpr std::int64_t slack = 256;

  explicit Folder(std::int64_t size)
      : apart_((size + 2 * slack) / slack * slack), memory_((placed ? 6 : 3) * apart_) {}

  [[nodiscard]] T* values() const { return values_; }
  /// The position that belongs to a value.
  [[nodiscard]] T* place_of(T* value) const { return value + apart_; }

  /// Replaces the first `size` elements by their windows along an axis whose neighbours are `pitch`
  /// apart. The axis has a multiple of the stride as its extent, and the stride divides that.
  void reduce(const WindowAxis& axis, std::int64_t size, std::int64_t pitch) {
    const std::int64_t gap = axis.dilation * pitch;
    // The first pass joins up to seven taps. Each later one joins four windows of `done` taps, and
    // as many single taps as the kernel's next digit in base 4 says.
    int shift =
        (static_cast<int>(std::bit_width(static_cast<std::uint64_t>(axis.kernel))) - 2) / 2 * 2;
    Terms terms;
    std::int64_t done = axis.kernel >> shift;
    for (std::int64_t tap = 0; tap < done; ++tap) terms.add(values_ + tap * gap);
    while (shift > 0) {
      join<1>(terms, partial_, 1, size - (done - 1) * gap, 0);
      shift -= 2;
      terms = {};
      for (int part = 0; part < 4; ++part) terms.add(partial_ + part * done * gap);
      for (done *= 4; done < axis.kernel >> shift; ++done) terms.add(values_ + done * gap);
    }
    finish(terms, size - (axis.kernel - 1) * gap, pitch, axis.stride);
  }

  bool may_hold_nan = false;  ///< maxima are twice as fast without
  Lookahead lookahead;

 private:
  static constexpr bool placed = fold == Fold::placed_max;
  static constexpr std::int64_t lanes = Pack<T>::lanes;

  /// Arrays to be joined element by element, in the order in which they win ties.
  struct Terms {
    void add(const T* term) { from[count++] = term; }

    std::array<const T*, 7> from = {};
    int count = 0;
  };

  /// The last pass, which of `size` elements keeps the rows that the stride picks.
  void finish(const Terms& terms, std::int64_t size, std::int64_t pitch, std::int64_t stride) {
    if (stride == 1) {
      if (terms.count > 1) join<1>(terms, values_, 1, size, 0);
      return;
    }
    const std::int64_t rows = ceil_div(size, pitch * stride);
    if (pitch > 2 * lanes) {
      join<1>(terms, spare_, rows, pitch, pitch * stride);
    } else if (pitch > 1) {
      join<1, 1>(terms, spare_, rows, pitch, pitch * stride);
    } else if (stride == 2) {
      join<2>(terms, spare_, 1, rows, 0);
    } else {
      join<1>(terms, values_, 1, size, 0);
      for (std::int64_t i = 0; i < rows; ++i) {
        spare_[i] = values_[i * stride];
        if constexpr (placed) *place_of(spare_ + i) = *place_of(values_ + i * stride);
      }
    }
    std::swap(values_, spare_);
  }

  /// Writes rows of `width` elements, whose terms are `pitch` apart. One row may overwrite a term.
  template <int step, int unroll = 4>
  void join(const Terms& terms, T* to, std::int64_t rows, std::int64_t width, std::int64_t pitch) {
    if constexpr (fold != Fold::sum) {
      if (may_hold_nan) return join_rows<step, unroll, true>(terms, to, rows, width, pitch);
    }
    join_rows<step, unroll, false>(terms, to, rows, width, pitch);
  }

  template <int step, int unroll, bool with_nan>
  HWY_NOINLINE void join_rows(const Terms terms, T* to, std::int64_t rows, std::int64_t width,
                              std::int64_t pitch) {
    const std::int64_t apart = apart_;
    Lookahead ahead = lookahead;
    for (std::int64_t row = 0; row < rows; ++row, to += width) {
      for (std::int64_t i = 0; i < width; i += unroll * lanes) {
        ahead.step();
        const std::int64_t start = row * pitch + i * step;
        Pack<T> value[unroll];
        Pack<T> place[unroll];
        for (int u = 0; u < unroll; ++u) {
          const T* from = terms.from[0] + start + u * step * lanes;
          value[u] = load_every<step>(from);
          if constexpr (placed) place[u] = load_every<step>(from + apart);
        }
        for (int term = 1; term < terms.count; ++term) {
          for (int u = 0; u < unroll; ++u) {
            const T* from = terms.from[term] + start + u * step * lanes;
            take<step, with_nan>(from, apart, value[u], place[u]);
          }
        }
        for (int u = 0; u < unroll; ++u) {
          store(value[u], to + i + u * lanes);
          if constexpr (placed) store(place[u], to + apart + i + u * lanes);
        }
      }
    }
    lookahead = ahead;
  }

  /// Joins one more term to `value` and its `place`.
  template <int step, bool with_nan>
  HWY_INLINE static void take(const T* from, std::int64_t apart, Pack<T>& value, Pack<T>& place) {
    const Pack<T> next = load_every<step>(from);
    if constexpr (placed) {
      const Mask<T> stays = with_nan ? value >= next || isnan(value) : value >= next;
      place = select(stays, place, load_every<step>(from + apart));
    }
    if constexpr (fold == Fold::sum) {
      value = value + next;
    } else {
      value = with_nan ? maximum(value, next) : greater(value, next);
    }
  }

  std::int64_t apart_;
  Scratch<T> memory_;
  T* values_ = memory_.data();
  T* partial_ = values_ + (placed ? 2 : 1) * apart_;
  T* spare_ = partial_ + (placed ? 2 : 1) * apart_;
};

}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
