#include "framework/backend/cpu/conv/direct_kernels.hpp"

#include <algorithm>
#include <iterator>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/conv/direct_kernels.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/vector/pack-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr bool has_32_registers = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON;

/// Prefetches the next box's input and output, a little at a time.
template <class S>
class Prefetcher {
 public:
  HWY_INLINE explicit Prefetcher(const Box<S>& box)
      : input_(box.next_input), output_(box.next_output) {}

  /// Keeps pace with one vector of windows.
  HWY_INLINE void advance() {
    if (at_ < input_.size()) __builtin_prefetch(&input_[at_], 0, 2);
    if (at_ < output_.size()) __builtin_prefetch(&output_[at_], 0, 2);
    at_ += Pack<Widened<S>>::lanes;
  }

 private:
  std::span<const S> input_;
  std::span<const S> output_;
  std::size_t at_ = 0;
};

/// Writes the outputs of `Filters` filters, `Vectors` vectors of windows at a time. The vectors run
/// on from row to row, so that a narrow box fills the registers too.
template <class S, int Filters, int Vectors, class T = Widened<S>>
void write_filters(const Box<S>& shared, const T* weight, const T* bias, S* output) {
  const Box<S> box = shared;  // a local, which stores cannot alias
  const std::int64_t taps = std::ssize(box.offsets);
  Prefetcher<S> prefetcher(box);
  for (std::int64_t row = 0, column = 0; row < box.rows;) {
    const T* from[Vectors];
    S* to[Vectors];
    std::int64_t counts[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      const std::int64_t y = std::min(row, box.rows - 1);  // spare vectors repeat the last row
      from[v] = box.patch + y * box.patch_row_stride + column;
      to[v] = output + y * box.output_row_stride + column;
      counts[v] = box.columns - column;
      if constexpr (Filters == 1) prefetcher.advance();
      column += Pack<T>::lanes;
      if (column >= box.columns) {
        column = 0;
        ++row;
      }
    }
    Pack<T> sums[Filters][Vectors];
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      Pack<T> values[Vectors];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) values[v] = load(from[v] + box.offsets[tap]);
#pragma GCC unroll 4
      for (int f = 0; f < Filters; ++f) {
        const Pack<T> factor = weight[f * taps + tap];
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) sums[f][v] = mul_add(factor, values[v], sums[f][v]);
      }
    }
#pragma GCC unroll 4
    for (int f = 0; f < Filters; ++f) {
      const Pack<T> offset = bias == nullptr ? 0 : bias[f];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        store(sums[f][v] + offset, to[v] + f * box.output_filter_stride, counts[v]);
      }
    }
  }
}

template <class S, class T = Widened<S>>
void write_output(const Box<S>& box, const T* weight, const T* bias, S* output) {
  for (std::int64_t f = 0, count = 0; f < box.filters; f += count) {
    count = box.filters - f >= 4 ? 4 : 1;
    constexpr int vectors = has_32_registers ? 4 : 2;
    (count == 4 ? write_filters<S, 4, vectors>
                : write_filters<S, 1, 4>)(box, weight + f * std::ssize(box.offsets),
                                          bias == nullptr ? nullptr : bias + f,
                                          output + f * box.output_filter_stride);
  }
}

constexpr int taps_at_once = 9;

/// Adds the gradient of `Filters` filters at some taps, from `first` on.
template <class S, int Filters, class T = Widened<S>>
void add_taps(const Box<S>& box, std::int64_t first, const S* output, T* weight) {
  const typename Pack<T>::Tag tag;
  const std::int64_t taps = std::ssize(box.offsets);
  const T* from[taps_at_once];
  for (int t = 0; t < taps_at_once; ++t) {
    from[t] = box.patch + box.offsets[std::min(first + t, taps - 1)];
  }
  Pack<T> sums[Filters][taps_at_once];
  Prefetcher<S> prefetcher(box);
  for (std::int64_t column = 0; column < box.columns; column += Pack<T>::lanes) {
    const std::int64_t count = std::min(box.columns - column, Pack<T>::lanes);
    // Beyond the last window the patch may hold an infinity, which a zero would not cancel.
    const Mask<T> inside{hn::FirstN(tag, static_cast<std::size_t>(count))};
    for (std::int64_t row = 0; row < box.rows; ++row) {
      if constexpr (Filters == 1) prefetcher.advance();
      Pack<T> factors[Filters];
#pragma GCC unroll 2
      for (int f = 0; f < Filters; ++f) {
        factors[f] = load(
            output + f * box.output_filter_stride + row * box.output_row_stride + column, count);
      }
#pragma GCC unroll 9
      for (int t = 0; t < taps_at_once; ++t) {
        const Pack<T> value =
            select(inside, load(from[t] + row * box.patch_row_stride + column), 0);
#pragma GCC unroll 2
        for (int f = 0; f < Filters; ++f) sums[f][t] = mul_add(factors[f], value, sums[f][t]);
      }
    }
  }
#pragma GCC unroll 2
  for (int f = 0; f < Filters; ++f) {
#pragma GCC unroll 9
    for (int t = 0; t < taps_at_once; ++t) {
      if (first + t >= taps) continue;
      weight[f * taps + first + t] += hn::GetLane(hn::SumOfLanes(tag, sums[f][t].raw));
    }
  }
}

template <class S, class T = Widened<S>>
void add_weight(const Box<S>& box, const S* output, T* weight) {
  constexpr int most = has_32_registers ? 2 : 1;
  const std::int64_t taps = std::ssize(box.offsets);
  for (std::int64_t f = 0, count = 0; f < box.filters; f += count) {
    count = box.filters - f >= most ? most : 1;
    const auto add = count == 1 ? add_taps<S, 1> : add_taps<S, most>;
    for (std::int64_t first = 0; first < taps; first += taps_at_once) {
      add(box, first, output + f * box.output_filter_stride, weight + f * taps);
    }
  }
}

template <class S, class T = Widened<S>>
DirectKernels<S> kernels() {
  static_assert(Pack<T>::lanes <= widest_lanes);
  return {write_output<S>, add_weight<S>};
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

template <class S>
DirectKernels<S> direct_kernels() {
  return EMBER_FOR_TARGET(kernels<S>)();
}

template DirectKernels<Float16> direct_kernels();
template DirectKernels<BFloat16> direct_kernels();
template DirectKernels<float> direct_kernels();
template DirectKernels<double> direct_kernels();

}  // namespace ember::detail::cpu
#endif
