// What the folded convolutions share: products with packed panels, and the last step of every
// result. Compiled once per target.

#if defined(EMBER_FOLDED_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBER_FOLDED_INL
#undef EMBER_FOLDED_INL
#else
#define EMBER_FOLDED_INL
#endif

#include <span>
#include <vector>

#include "framework/backend/cpu/conv/folded.hpp"
#include "framework/backend/cpu/gemm/microkernels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {

using Floats = Pack<float>;
inline constexpr std::int64_t lanes = Floats::lanes;

/// To fetch a weight from memory takes as long as to multiply it by about this many rows. Threads
/// split the rows while each gets as many, so that a layer finds its input in their own caches.
inline constexpr std::int64_t rows_per_fetch = (3 * lanes + 1) / 2;

/// Adds the residual to sums, clamps them, and stores them in the output.
template <class S>
class Finisher {
 public:
  HWY_INLINE explicit Finisher(const FoldedConvolution& folded)
      : output_(folded.output.data<S>()),
        residual_(folded.residual.data_or_null<S>()),
        low_(static_cast<float>(folded.low)),
        high_(static_cast<float>(folded.high)) {}

  HWY_INLINE void operator()(Floats sum, std::int64_t index, std::int64_t count = lanes) const {
    store(finished(sum, index, count), output_ + index, count);
  }

  [[nodiscard]] HWY_INLINE Floats finished(Floats sum, std::int64_t index,
                                           std::int64_t count) const {
    if (residual_ != nullptr) sum = sum + load(residual_ + index, count);
#if HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR
    // Here these return their second operand if it is NaN.
    return hn::Min(Floats(high_).raw, hn::Max(Floats(low_).raw, sum.raw));
#else
    return minimum(maximum(sum, low_), high_);
#endif
  }

  /// Asks early for what finishing this element will touch, since stores that miss the cache wait
  /// for one another. The index may lie beyond the output.
  HWY_INLINE void prefetch(std::int64_t index) const {
    __builtin_prefetch(output_ + index);
    if (residual_ != nullptr) __builtin_prefetch(residual_ + index);
  }

 private:
  S* output_;
  const S* residual_;
  float low_;
  float high_;
};

/// The width of panels that takes the least time. Narrow ones load more for each multiplication.
inline std::int64_t panel_width(std::int64_t filters) {
  const auto cost = [=](std::int64_t width) {
    return ceil_div(filters, width) * (4 * width + lanes);
  };
  std::int64_t best = lanes;
  for (std::int64_t width = lanes; width <= nr<float>; width += lanes) {
    if (cost(width) < cost(best)) best = width;
  }
  return best;
}

/// Where rows of sums go in the output.
template <class S>
struct Destination {
  Finisher<S> finish;
  const float* shift;
  std::int64_t index;  ///< of the first
  std::int64_t pitch;
  std::int64_t rows;
  std::int64_t columns;

  /// Finishes what exists of `count` rows from `first` on. The sums include the shift.
  HWY_NOINLINE void take(const float* sums, std::int64_t width, std::int64_t first,
                         std::int64_t count) const {
    const Destination to = *this;  // which the stores cannot change
    for (std::int64_t i = first; i < std::min(to.rows, first + count); ++i, sums += width) {
      for (std::int64_t j = 0; j < to.columns; j += lanes)
        to.finish(load(sums + j), to.index + i * to.pitch + j, to.columns - j);
    }
  }
};

/// A microkernel's work: a few rows, times a slice of a panel.
template <class S, class T>
struct Sliver {
  const T* left;
  const std::int64_t* rows;  ///< where each starts in `left`
  std::span<const Run> runs;
  const T* weights;
  float* sums;  ///< as wide as the panel
  bool accumulates;
  const Destination<S>* destination;  ///< null where the sums stay in `sums`
  std::int64_t first;                 ///< its first row there
  const T* ahead;                     ///< weights to prefetch, `step` more for each term
  std::int64_t step;
};

/// `I` counts the vectors of sums. Only with constant indices does g++ keep them in registers.
template <class S, class T, int Vectors, int... I>
HWY_FLATTEN void multiply_sliver(const Sliver<S, T>& sliver) {
  constexpr int height = sizeof...(I) / Vectors;
  constexpr std::int64_t width = Vectors * lanes;
  static constexpr float zeros[width] = {};
  const Destination<S>* const to = sliver.destination;
  float* const kept = sliver.sums;
#pragma GCC unroll 1
  for (int row = 0; row < height; ++row) {
    for (std::int64_t j = 0; j < width; j += lanes) {
      if (to == nullptr) {
        __builtin_prefetch(kept + row * width + j);
      } else {  // for the next sliver
        to->finish.prefetch(to->index + (sliver.first + height + row) * to->pitch + j);
      }
    }
  }

  const float* const start = to == nullptr ? zeros : to->shift;
  Floats sums[] = {load(start + I % Vectors * lanes)...};
  const T* weights = sliver.weights;
  const T* ahead = sliver.ahead;
  const std::int64_t step = sliver.step;
  for (const Run run : sliver.runs) {
    const T* rows[height];
#pragma GCC unroll 6
    for (int row = 0; row < height; ++row) rows[row] = sliver.left + sliver.rows[row] + run.offset;
    std::int64_t p = 0;
    do {
      __builtin_prefetch(ahead, 0, 2);
      ((sums[I] = Terms<T>::add(Terms<T>::broadcast(rows[I / Vectors][p]),
                                Terms<T>::read(weights + I % Vectors * lanes), sums[I])),
       ...);
      weights += width;
      ahead += step;
    } while (++p < run.length);
  }

  if (sliver.accumulates) ((sums[I] = sums[I] + load(kept + I * lanes)), ...);
  // Rounding each sum to bfloat16 in line would take too much code.
  if constexpr (std::same_as<S, float>) {
    if (to != nullptr && sliver.first + height <= to->rows && to->columns == width) {
      const Finisher<S> finish = to->finish;
      const std::int64_t pitch = to->pitch, index = to->index + sliver.first * pitch;
      return (finish(sums[I], index + I / Vectors * pitch + I % Vectors * lanes), ...);
    }
  }
  (store(sums[I], kept + I * lanes), ...);
  if (to != nullptr) to->take(kept, width, sliver.first, height);
}

/// Multiplies rows that are made of `runs` by panels. A slice of a panel stays in L1 while all rows
/// pass it, and meanwhile the next is prefetched: one image uses most weights only a few times.
template <class S, class T>
class PanelProduct {
 public:
  PanelProduct(std::span<const Run> runs, std::int64_t width) : width_(width) {
    std::int64_t depth = 0;
    for (const Run run : runs) depth += run.length;
    const std::int64_t most = even_share(depth, std::min(block_depth, slice_lanes / width));
    for (const Run run : runs) {
      const std::int64_t piece = even_share(run.length, most);
      for (std::int64_t done = 0; done < run.length; done += piece) {
        const std::int64_t length = std::min(piece, run.length - done);
        if (slices_.empty() || slices_.back().depth + length > most) slices_.emplace_back();
        slices_.back().runs.push_back({run.offset + done, length});
        slices_.back().depth += length;
      }
    }
  }

  /// Leaves the result in `sums`, unless it has a destination. Both `rows` and `sums` go on for
  /// `mr` rows beyond `count`.
  HWY_INLINE void operator()(const T* left, const std::int64_t* rows, std::int64_t count,
                             const T* panel, float* sums,
                             const Destination<S>* destination = nullptr) const {
    const std::int64_t step = std::min<std::int64_t>(16, ceil_div(width_, ceil_div(count, mr)));
    Sliver<S, T> sliver{left, rows, {}, panel, sums, false, nullptr, 0, panel, step};
    for (const Slice& slice : slices_) {
      const T* const next = sliver.weights + slice.depth * width_;
      sliver.runs = slice.runs;
      sliver.ahead = next;
      if (&slice == &slices_.back()) sliver.destination = destination;
      for (std::int64_t i = 0, height = 0; i < count; i += height) {
        height = sliver_height(count - i);
        sliver.first = i;
        sliver.rows = rows + i;
        sliver.sums = sums + i * width_;
        kernels[(width_ / lanes - 1) * 2 + (height > 4 ? 1 : 0)](sliver);
        sliver.ahead += slice.depth * step;
      }
      sliver.weights = next;
      sliver.accumulates = true;
    }
  }

 private:
  struct Slice {
    std::vector<Run> runs;
    std::int64_t depth = 0;
  };

  static constexpr std::int64_t slice_lanes = 8 << 10;
  template <int Rows, int Vectors>
  static constexpr auto kernel = []<int... I>(std::integer_sequence<int, I...>) {
    return &multiply_sliver<S, T, Vectors, I...>;
  }(std::make_integer_sequence<int, Rows * Vectors>());
  static constexpr auto kernels = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{kernel<(I % 2 == 0 ? 4 : mr), I / 2 + 1>...};
  }(std::make_integer_sequence<int, 2 * vectors_per_row>());

  std::int64_t width_;
  std::vector<Slice> slices_;
};

}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
