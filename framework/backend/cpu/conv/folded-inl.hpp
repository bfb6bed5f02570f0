// What the folded convolutions share: products with packed panels, and the last step of every
// result. Compiled once per target.

#if defined(EMBER_FOLDED_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBER_FOLDED_INL
#undef EMBER_FOLDED_INL
#else
#define EMBER_FOLDED_INL
#endif

#include <numeric>
#include <span>
#include <vector>

#include "framework/backend/cpu/conv/folded.hpp"
#include "framework/backend/cpu/gemm/microkernels-inl.hpp"
#include "framework/core/parallel.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {

using Floats = Pack<float>;
inline constexpr std::int64_t lanes = Floats::lanes;

/// Adds the residual to sums, clamps them, and stores them in the output.
template <class S>
class Finisher {
 public:
  HWY_INLINE explicit Finisher(const FoldedConvolution& folded)
      : output_(folded.output.data<S>()),
        residual_(folded.residual.data_or_null<S>()),
        low_(folded.low),
        high_(folded.high) {}

  HWY_INLINE void operator()(Floats sum, std::int64_t index, std::int64_t count) const {
    if (residual_ != nullptr) sum = sum + load(residual_ + index, count);
    sum = select(sum < low_, low_, sum);
    store(select(sum > high_, high_, sum), output_ + index, count);
  }

 private:
  S* output_;
  const S* residual_;
  Floats low_;
  Floats high_;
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

/// Calls `body(rows, panels)` in parallel for blocks of about `height` rows or fewer, which is a
/// multiple of `mr`, and for `parts` ranges of panels. A thread goes through neighbouring blocks.
inline void for_each_block(std::int64_t threads, std::int64_t rows, std::int64_t height,
                           std::int64_t panels, std::int64_t parts,
                           FunctionRef<void(IndexRange, IndexRange)> body) {
  const std::int64_t slivers = ceil_div(rows, mr);
  const std::int64_t unit = parts >= 4 * threads ? 1 : threads / std::gcd(threads, parts);
  const std::int64_t blocks = std::min(slivers, ceil_div(rows, height * unit) * unit);
  const std::int64_t tasks = blocks * parts;
  parallel_for(tasks, threads == 1 ? tasks : std::max<std::int64_t>(1, tasks / (16 * threads)),
               [&](std::int64_t task, std::int64_t end) {
                 for (; task < end; ++task) {
                   const std::int64_t i = task % blocks, j = task / blocks;
                   body(
                       {slivers * i / blocks * mr, std::min(rows, slivers * (i + 1) / blocks * mr)},
                       {panels * j / parts, panels * (j + 1) / parts});
                 }
               });
}

/// Neighbouring elements of a row of the left operand.
struct Run {
  std::int64_t offset;
  std::int64_t length;
};

/// A microkernel's work: a few rows, times a slice of a panel.
template <class T>
struct Sliver {
  const T* left;
  const std::int64_t* rows;  ///< where each starts in `left`
  std::span<const Run> runs;
  const T* weights;
  float* sums;  ///< as wide as the panel
  bool accumulates;
  const T* ahead;  ///< weights to prefetch, `step` more for each term
  std::int64_t step;
};

template <class T, int Rows, int Vectors>
void multiply_sliver(const Sliver<T>& sliver) {
  const T* weights = sliver.weights;
  const T* ahead = sliver.ahead;
  const std::int64_t step = sliver.step;
  Floats sums[Rows * Vectors];
  if (sliver.accumulates) {
#pragma GCC unroll 24
    for (int i = 0; i < Rows * Vectors; ++i) sums[i] = load(sliver.sums + i * lanes);
  }
  for (const Run run : sliver.runs) {
    const T* rows[Rows];
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) rows[row] = sliver.left + sliver.rows[row] + run.offset;
    std::int64_t p = 0;
    do {
      Floats right[Vectors];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) right[v] = Terms<T>::read(weights + v * lanes);
      __builtin_prefetch(ahead, 0, 2);
#pragma GCC unroll 6
      for (int row = 0; row < Rows; ++row) {
        const Floats left = Terms<T>::broadcast(rows[row][p]);
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v)
          sums[row * Vectors + v] = Terms<T>::add(left, right[v], sums[row * Vectors + v]);
      }
      weights += Vectors * lanes;
      ahead += step;
    } while (++p < run.length);
  }
  float* const to = sliver.sums;
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) store(sums[i], to + i * lanes);
}

/// Multiplies rows that are made of `runs` by panels. A slice of a panel stays in L1 while all rows
/// pass it, and meanwhile the next is prefetched: one image uses most weights only a few times.
template <class T>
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

  /// Calls `done(first, count)` as rows of `sums` become complete. Both `rows` and `sums` go on to
  /// a multiple of `mr`, beyond `count`.
  template <class Done>
  HWY_INLINE void operator()(const T* left, const std::int64_t* rows, std::int64_t count,
                             const T* panel, float* sums, const Done& done) const {
    const std::int64_t step = std::min<std::int64_t>(16, ceil_div(width_, ceil_div(count, mr)));
    Sliver<T> sliver{left, rows, {}, panel, sums, false, panel, step};
    for (const Slice& slice : slices_) {
      const T* const next = sliver.weights + slice.depth * width_;
      sliver.runs = slice.runs;
      sliver.ahead = next;
      for (std::int64_t i = 0, height = 0; i < count; i += height) {
        height = sliver_height(count - i);
        sliver.rows = rows + i;
        sliver.sums = sums + i * width_;
        kernels[(width_ / lanes - 1) * 2 + (height > 4 ? 1 : 0)](sliver);
        sliver.ahead += slice.depth * step;
        if (&slice == &slices_.back()) done(i, height);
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
  static constexpr auto kernels = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{&multiply_sliver < T, I % 2 == 0 ? 4 : mr, I / 2 + 1 > ...};
  }(std::make_integer_sequence<int, 2 * vectors_per_row>());

  std::int64_t width_;
  std::vector<Slice> slices_;
};

/// Counts through the pixels of a batch of outputs without dividing.
struct Pixel {
  Pixel(const Convolution& plan, std::int64_t index)
      : axes(plan.axes),
        x(index % axes[2].output),
        y(index / axes[2].output % axes[1].output),
        z(index / axes[2].output / axes[1].output % axes[0].output),
        image(index / plan.outputs()) {}

  HWY_INLINE void advance() {
    if (++x < axes[2].output) return;
    x = 0;
    if (++y < axes[1].output) return;
    y = 0;
    if (++z < axes[0].output) return;
    z = 0;
    ++image;
  }

  const std::array<WindowAxis, max_window_axes>& axes;
  std::int64_t x;
  std::int64_t y;
  std::int64_t z;
  std::int64_t image;
};

}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
