// Depthwise convolution with a square kernel, which stays in registers while it slides down a strip
// of windows. It needs no patch: each row is loaded once from where it lies, and added to the sums
// of all windows that hold it. The sums have the order of the other direct kernels'.

#include <algorithm>

#include "framework/backend/cpu/conv/algorithms.hpp"
#include "framework/backend/cpu/conv/direct_kernels.hpp"
#include "framework/backend/cpu/conv/partition.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/conv/direct_sliding.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/vector/interleave-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

template <class S, int Side, int Stride>
class SlidingKernel {
  using T = Widened<S>;
  static constexpr std::int64_t lanes = Pack<T>::lanes;

 public:
  SlidingKernel(const Convolution& plan, const S* input, S* output)
      : height_(plan.axes[1]),
        width_(plan.axes[2]),
        groups_(plan.groups),
        planes_(plan.batch * plan.groups),
        bands_({0, height_.output},
               std::max<std::int64_t>(4 * Side, band_size / Stride / width_.input)),
        input_(input),
        output_(output) {}

  [[nodiscard]] std::int64_t count() const { return planes_ * bands_.count; }

  /// Writes some bands, which are counted through all planes.
  void write(IndexRange bands, const T* weight, const T* bias,
             const BoundEpilogue& epilogue) const {
    const auto start_of = [&](std::int64_t plane, std::int64_t band) {
      return output_ + (plane * height_.output + bands_[band].begin) * width_.output;
    };
    const S* const end = start_of(bands.end / bands_.count, bands.end % bands_.count);
    std::int64_t plane = bands.begin / bands_.count, band = bands.begin % bands_.count;
    std::int64_t group = plane % groups_;
    for (const S* unfinished = start_of(plane, band); unfinished < end;) {
      // The last strip overlaps the one before.
      const std::int64_t last = std::max<std::int64_t>(0, width_.output - lanes);
      for (std::int64_t x = 0; x < width_.output; x += lanes) {
        slide(plane, bands_[band], std::min(x, last), weight + group * Side * Side,
              bias == nullptr ? 0 : bias[group], end);
      }
      if (++band == bands_.count) {
        band = 0;
        ++plane;
        if (++group == groups_) group = 0;
      }
      const S* const next = start_of(plane, band);
      if (next - unfinished < band_size / 2 && next < end) continue;
      epilogue(unfinished, next - unfinished);
      unfinished = next;
    }
  }

 private:
  /// The elements of the input that stay in L1 from one strip to the next.
  static constexpr std::int64_t band_size = 4096;
  /// How many windows of a column are unfinished at a time.
  static constexpr int open = (Side + Stride - 1) / Stride;
  /// The elements that a strip loads from each row, or from its neighbours.
  static constexpr std::int64_t reach = Stride * lanes + Side - 1;

  /// Writes the strip from column `x` on, and prefetches the next band's. A row that is shorter
  /// than a vector spills into those after it, up to `end`.
  HWY_INLINE void slide(std::int64_t plane, IndexRange rows, std::int64_t x, const T* kernel,
                        T bias, const S* end) const {
    const std::int64_t height = height_.input, width = width_.input, pitch = width_.output;
    const std::int64_t size = planes_ * height * width, left = width_.position(x);
    const std::int64_t ahead = std::max(band_size, rows.size() * Stride * width);
    const S* const input = input_;
    Mask<T> inside[Side];
    Pack<T> weights[Side][Side];
#pragma GCC unroll 5
    for (int j = 0; j < Side; ++j) {
      const Pack<T> offsets = Pack<T>(hn::Iota(typename Pack<T>::Tag(), 0)) * Stride + j;
      inside[j] = offsets >= -left && offsets < width - left;
#pragma GCC unroll 5
      for (int i = 0; i < Side; ++i) weights[i][j] = kernel[i * Side + j];
    }
    S* to = output_ + (plane * height_.output + rows.begin) * pitch + x;
    Pack<T> sums[open];  // from the newest window to the oldest
    std::int64_t y = height_.position(rows.begin);
    for (std::int64_t done = rows.begin + 1 - open; done < rows.end; ++done) {
#pragma GCC unroll 4
      for (int m = open - 1; m > 0; --m) sums[m] = sums[m - 1];
      sums[0] = 0;
#pragma GCC unroll 2
      for (int step = 0; step < Stride; ++step, ++y) {
        Pack<T> taps[Side];
        if (y >= 0 && y < height) {
          const std::int64_t at = (plane * height + y) * width + left;
          const S* from = input + at;
          S spare[reach];
          if (HWY_UNLIKELY(at < 0 || at > size - reach)) from = copied_from(at, size, spare);
          for (std::int64_t i = 0; i < Stride * lanes; i += 64 / sizeof(S))
            __builtin_prefetch(from + i + ahead, 0, 2);
#pragma GCC unroll 5
          for (int j = 0; j < Side; ++j) taps[j] = select(inside[j], tap_at(from, j), 0);
        }
#pragma GCC unroll 5
        for (int i = step; i < Side; i += Stride) {
#pragma GCC unroll 5
          for (int j = 0; j < Side; ++j)
            sums[i / Stride] = mul_add(weights[i][j], taps[j], sums[i / Stride]);
        }
      }
      if (done < rows.begin) continue;
      __builtin_prefetch(to + ahead / Stride / Stride, 0, 2);
      store(sums[open - 1] + bias, to, end - to);
      to += pitch;
    }
  }

  HWY_INLINE static Pack<T> tap_at(const S* from, int j) {
    if constexpr (Stride == 1) return load(from + j);
    const S* const even = from + j / 2 * 2;
    const Pair<T> phases = deinterleave(load(even), load(even + lanes));
    return j % 2 == 0 ? phases.first : phases.second;
  }

  /// For a row at either end of the tensor.
  HWY_INLINE const S* copied_from(std::int64_t at, std::int64_t size, S* to) const {
#pragma GCC unroll 1
    for (std::int64_t i = 0; i < reach; ++i)
      to[i] = input_[std::clamp<std::int64_t>(at + i, 0, size - 1)];
    return to;
  }

  WindowAxis height_;
  WindowAxis width_;
  std::int64_t groups_;
  std::int64_t planes_;
  Partition bands_;  ///< of a plane's rows of windows
  const S* input_;
  S* output_;
};

template <class S, class T = Widened<S>>
void slide_kernels(const Convolution& plan, const S* input, const T* weight, const T* bias,
                   S* output, const BoundEpilogue& epilogue) {
  const auto run = [&]<int Side, int Stride>() {
    const SlidingKernel<S, Side, Stride> kernel(plan, input, output);
    parallel_pieces(plan, kernel.count(), [&](std::int64_t begin, std::int64_t end) {
      kernel.write({begin, end}, weight, bias, epilogue);
    });
  };
  const WindowAxis& axis = plan.axes[2];
  if (axis.kernel == 3)
    return axis.stride == 1 ? run.template operator()<3, 1>() : run.template operator()<3, 2>();
  axis.stride == 1 ? run.template operator()<5, 1>() : run.template operator()<5, 2>();
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

bool suits_sliding(const Convolution& plan) {
  const auto& [depth, height, width] = plan.axes;
  return plan.channels == 1 && plan.filters == 1 && depth == WindowAxis() &&
         (width.kernel == 3 || width.kernel == 5) && width.stride <= 2 && width.dilation == 1 &&
         height.kernel == width.kernel && height.stride == width.stride && height.dilation == 1;
}

template <class S>
void forward_sliding(const Convolution& plan, const S* input, const Widened<S>* weight,
                     const Widened<S>* bias, S* output, const BoundEpilogue& epilogue) {
  EMBER_FOR_TARGET(slide_kernels<S>)(plan, input, weight, bias, output, epilogue);
}

#define EMBER_INSTANTIATE(S)                                                     \
  template void forward_sliding(const Convolution&, const S*, const Widened<S>*, \
                                const Widened<S>*, S*, const BoundEpilogue&);
EMBER_FOR_EACH_FLOAT(EMBER_INSTANTIATE)
#undef EMBER_INSTANTIATE

}  // namespace ember::detail::cpu
#endif
