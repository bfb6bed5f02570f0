// Folded convolutions with one filter for each channel. They read the input where it lies, and taps
// in the padding read zeros.

#include <vector>

#include "framework/core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/conv/folded_depthwise.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/conv/folded-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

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

/// Any plan, through a pointer for each tap of a few windows.
template <class S>
class Depthwise final : public FoldedKernel {
 public:
  explicit Depthwise(const FoldedConvolution& folded)
      : FoldedKernel(folded, {.groups = 1, .width = lanes}), zeros_(folded.plan.groups) {}

  void run() override {
    const Convolution& plan = folded_.plan;
    const Tensor input = staged_input(dtype_of<S>, false);
    const std::int64_t pixels = plan.batch * plan.outputs();
    // A term costs several times what it does in a product.
    const std::int64_t threads = threads_for(4 * plan.taps());
    const std::int64_t grain =
        threads == 1 ? pixels : ceil_div(pixels, 4 * threads * block) * block;
    parallel_for(pixels, grain, [&](std::int64_t begin, std::int64_t end) {
      convolve(input.data<S>(), begin, end);
    });
  }

 private:
  /// The windows that share each load of a weight.
  static constexpr int block = 8;

  /// Sets every `block`-th pointer.
  HWY_INLINE void locate(const S* input, const Pixel& at, const S** taps) const {
    const auto& [depth, height, width] = folded_.plan.axes;
    const auto inside = [](std::int64_t position, const WindowAxis& axis) {
      return position >= 0 && position < axis.input;
    };
    for (std::int64_t k = 0; k < depth.kernel; ++k) {
      const std::int64_t z = depth.position(at.z, k);
      for (std::int64_t i = 0; i < height.kernel; ++i) {
        const std::int64_t y = height.position(at.y, i);
        const bool has_row = inside(z, depth) && inside(y, height);
        const std::int64_t row = has_row ? (at.image * depth.input + z) * height.input + y : 0;
        for (std::int64_t j = 0; j < width.kernel; ++j, taps += block) {
          const std::int64_t x = width.position(at.x, j);
          *taps = has_row && inside(x, width)
                      ? input + (row * width.input + x) * folded_.plan.groups
                      : zeros_.data();
        }
      }
    }
  }

  void convolve(const S* input, std::int64_t begin, std::int64_t end) const {
    const std::int64_t channels = folded_.plan.groups;
    const std::int64_t taps = folded_.plan.taps();
    const Finisher<S> finish(folded_);
    const float* const weights = weights_.data<float>();
    const float* const shift = shift_.data<float>();
    std::vector<const S*> table(taps * block, zeros_.data());
    const S** const pointers = table.data();
    Pixel at(folded_.plan, begin);
    for (std::int64_t first = begin; first < end; first += block) {
      const std::int64_t pixels = std::min<std::int64_t>(block, end - first);
      for (std::int64_t i = 0; i < pixels; ++i, at.advance()) locate(input, at, pointers + i);
      const auto convolve_vector = [&](std::int64_t c, auto count) HWY_ATTR {
        Floats sums[block];
#pragma GCC unroll 8
        for (Floats& sum : sums) sum = load(shift + c);
        for (std::int64_t tap = 0; tap < taps; ++tap) {
          const Floats weight = load(weights + c * taps + tap * lanes);
#pragma GCC unroll 8
          for (int i = 0; i < block; ++i)
            sums[i] = mul_add(load(pointers[tap * block + i] + c, count), weight, sums[i]);
        }
#pragma GCC unroll 8
        for (int i = 0; i < block; ++i) {
          if (i < pixels) finish(sums[i], (first + i) * channels + c, count);
        }
      };
      std::int64_t c = 0;
      for (; c + lanes <= channels; c += lanes)
        convolve_vector(c, std::integral_constant<std::int64_t, lanes>());
      if (c < channels) convolve_vector(c, channels - c);
    }
  }

  std::vector<S> zeros_;
};

/// A square kernel, which stays in registers while it slides along a row. Each column of the input
/// is loaded once, and added to the sums of all windows that hold it.
template <class S, int Side, int Stride>
class Sliding final : public FoldedKernel {
 public:
  explicit Sliding(const FoldedConvolution& folded)
      : FoldedKernel(folded, {.groups = 1, .width = lanes}) {}

  void run() override {
    const Convolution& plan = folded_.plan;
    const Tensor input = staged_input(dtype_of<S>, false);
    const std::int64_t threads = threads_for(2 * plan.taps());
    const bool splits_panels = plan.batch * plan.outputs() < threads * rows_per_fetch;
    for_each_block({.threads = threads,
                    .rows = plan.batch * plan.axes[1].output,
                    .height = 4,
                    .unit = 1,
                    .panels = panels_,
                    .parts = splits_panels ? std::min(threads, panels_) : 1},
                   [&](IndexRange rows, IndexRange panels, float* /*room*/) {
                     convolve(input.data<S>(), rows, panels);
                   });
  }

 private:
  /// How many windows are unfinished at a time.
  static constexpr int open = (Side + Stride - 1) / Stride;

  /// How far away the slide is that is prefetched.
  struct Ahead {
    std::int64_t rows;
    std::int64_t channels;
  };

  void convolve(const S* input, IndexRange rows, IndexRange panels) const {
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      for (std::int64_t c = panels.begin * lanes; c < panels.end * lanes; c += lanes) {
        const std::int64_t count = folded_.plan.groups - c;
        // The next slide is further along the channels, or else in the next row.
        const bool wraps = c == (panels.end - 1) * lanes;
        const Ahead ahead{wraps ? 1 : 0, wraps ? panels.begin * lanes - c : lanes};
        count >= lanes ? slide(input, row, c, std::integral_constant<std::int64_t, lanes>(), ahead)
                       : slide(input, row, c, count, ahead);
      }
    }
  }

  HWY_INLINE void slide(const S* input, std::int64_t row, std::int64_t c, auto count,
                        Ahead ahead) const {
    static constexpr S zeros[lanes] = {};
    const WindowAxis height = folded_.plan.axes[1], width = folded_.plan.axes[2];
    const std::int64_t channels = folded_.plan.groups;
    const S* lines[Side];
    std::int64_t steps[Side];
    Floats weights[Side][Side];
    for (int i = 0; i < Side; ++i) {
      const std::int64_t y = height.position(row % height.output, i);
      const bool inside = y >= 0 && y < height.input;
      lines[i] = inside
                     ? input + (row / height.output * height.input + y) * width.input * channels + c
                     : zeros;
      steps[i] = inside ? channels : 0;
      for (int j = 0; j < Side; ++j)
        weights[i][j] = load(weights_.data<float>() + c * Side * Side + (i * Side + j) * lanes);
    }
    const Finisher<S> finish(folded_);
    const Floats shift = load(shift_.data<float>() + c);
    const std::int64_t next_input = ahead.rows * Stride * width.input * channels + ahead.channels;
    const std::int64_t next_output = ahead.rows * width.output * channels + ahead.channels;
    Floats sums[open];  // from the newest window to the oldest
    for (std::int64_t x = -width.padding, done = 1 - open; done < width.output; ++done) {
      for (int m = open - 1; m > 0; --m) sums[m] = sums[m - 1];
      sums[0] = shift;
#pragma GCC unroll 2
      for (int j = 0; j < Stride; ++j, ++x) {
        Floats column[Side];
        if (x >= 0 && x < width.input) {
#pragma GCC unroll 5
          for (int i = 0; i < Side; ++i) {
            column[i] = load(lines[i], count);
            __builtin_prefetch(lines[i] + next_input);
            lines[i] += steps[i];
          }
        }
#pragma GCC unroll 5
        for (int tap = j; tap < Side; tap += Stride) {
#pragma GCC unroll 5
          for (int i = 0; i < Side; ++i)
            sums[tap / Stride] = mul_add(column[i], weights[i][tap], sums[tap / Stride]);
        }
      }
      if (done < 0) continue;
      const std::int64_t index = (row * width.output + done) * channels + c;
      finish.prefetch(index + next_output);
      finish(sums[open - 1], index, count);
    }
  }
};

template <class S>
std::unique_ptr<PreparedKernel> depthwise_of(const FoldedConvolution& folded) {
  const auto& [depth, height, width] = folded.plan.axes;
  const auto slides = [&](std::int64_t side, std::int64_t stride) {
    return folded.plan.rank == 2 && height.kernel == side && width.kernel == side &&
           height.stride == stride && width.stride == stride && width.dilation == 1;
  };
  if (slides(3, 1)) return std::make_unique<Sliding<S, 3, 1>>(folded);
  if (slides(3, 2)) return std::make_unique<Sliding<S, 3, 2>>(folded);
  if (slides(5, 1)) return std::make_unique<Sliding<S, 5, 1>>(folded);
  if (slides(5, 2)) return std::make_unique<Sliding<S, 5, 2>>(folded);
  return std::make_unique<Depthwise<S>>(folded);
}

std::unique_ptr<PreparedKernel> depthwise(const FoldedConvolution& folded) {
  return folded.output.dtype() == DType::float32 ? depthwise_of<float>(folded)
                                                 : depthwise_of<BFloat16>(folded);
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

std::unique_ptr<PreparedKernel> folded_depthwise(const FoldedConvolution& folded) {
  return EMBER_FOR_TARGET(depthwise)(folded);
}

}  // namespace ember::detail::cpu
#endif
