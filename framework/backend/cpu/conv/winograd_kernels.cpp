#include "framework/backend/cpu/conv/winograd_kernels.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/conv/winograd_kernels.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/vector/interleave-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

/// Reads the rows of a run of tiles, with zeros for the padding. It loads whole vectors and masks
/// them afterwards, which is fast on every target.
template <class S>
class Reader {
  using T = Widened<S>;

 public:
  HWY_INLINE Reader(const TileBlock& block, const S* tensor) : block_(block), tensor_(tensor) {}

  /// Row `i` of the run in one channel. It is readable up to `reach`, and valid until the next
  /// call for that row.
  HWY_INLINE const S* row(const TileRun& run, std::int64_t channel, int i) {
    const std::int64_t y = run.y + i;
    if (run.plane < 0 || y < 0 || y >= block_.height) return zeros;
    const std::int64_t first =
        run.plane + channel * block_.channel_stride + y * block_.width + run.x;
    // The channels lie too far apart for the hardware prefetcher.
    if (const std::int64_t ahead = first + 2 * block_.channel_stride;
        HWY_LIKELY(first >= 0 && ahead + reach <= block_.size)) {
      hwy::Prefetch(tensor_ + ahead);
      hwy::Prefetch(tensor_ + ahead + lanes);
      return tensor_ + first;
    }
    return near_an_end(first, copies_[i]);
  }

  /// Which lanes of a vector are inside the image, if it starts `offset` into a row of the run.
  [[nodiscard]] HWY_INLINE Mask<T> inside(const TileRun& run, std::int64_t offset) const {
    const Pack<T> lane = hn::Iota(typename Pack<T>::Tag(), 0);
    return lane >= -(run.x + offset) && lane < block_.width - (run.x + offset);
  }

 private:
  static constexpr std::int64_t lanes = Pack<T>::lanes;
  static constexpr std::int64_t reach = 2 * lanes + 2;
  static constexpr S zeros[reach] = {};

  HWY_NOINLINE const S* near_an_end(std::int64_t first, S* copy) const {
    if (first >= 0 && first + reach <= block_.size) return tensor_ + first;
    for (std::int64_t j = 0; j < reach; ++j) {
      copy[j] = first + j >= 0 && first + j < block_.size ? tensor_[first + j] : S{};
    }
    return copy;
  }

  const TileBlock block_;
  const S* tensor_;
  S copies_[4][reach];
};

template <class S, class T = Widened<S>>
void from_input(const TileBlock& block, const S* input, Points<T> points, std::int64_t row_step) {
  constexpr std::int64_t lanes = Pack<T>::lanes;
  Reader<S> reader(block, input);
  for (std::int64_t channel = 0; channel < block.channels; ++channel) {
    for (const TileRun run : block.runs) {
      const S* rows[4];
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) rows[i] = reader.row(run, channel, i);
      const Mask<T> masks[4] = {reader.inside(run, 0), reader.inside(run, lanes),
                                reader.inside(run, 2), reader.inside(run, lanes + 2)};
      Pack<T> across[4][4];
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        const auto [a, b] = deinterleave(select(masks[0], load(rows[i]), 0),
                                         select(masks[1], load(rows[i] + lanes), 0));
        const auto [c, d] = deinterleave(select(masks[2], load(rows[i] + 2), 0),
                                         select(masks[3], load(rows[i] + lanes + 2), 0));
        across[i][0] = a - c;
        across[i][1] = b + c;
        across[i][2] = c - b;
        across[i][3] = b - d;
      }
      T* to = points.data + channel * row_step * points.pitch + run.column;
#pragma GCC unroll 4
      for (int j = 0; j < 4; ++j) {
        store(across[0][j] - across[2][j], to + j * points.point_stride);
        store(across[1][j] + across[2][j], to + (4 + j) * points.point_stride);
        store(across[2][j] - across[1][j], to + (8 + j) * points.point_stride);
        store(across[1][j] - across[3][j], to + (12 + j) * points.point_stride);
      }
    }
  }
}

template <class S, class T = Widened<S>>
bool to_output(const TileBlock& shared, Points<T> points, const T* bias, S* output) {
  constexpr std::int64_t lanes = Pack<T>::lanes;
  const TileBlock block = shared;  // a local, which stores cannot alias
  const Pack<T> lane = hn::Iota(typename Pack<T>::Tag(), 0);
  Pack<T> nan_check;  // zero until it meets a number that is not finite
  for (std::int64_t channel = 0; channel < block.channels; ++channel) {
    const Pack<T> offset = bias == nullptr ? 0 : bias[channel];
    for (const TileRun run : block.runs) {
      const T* from = points.data + channel * points.pitch + run.column;
      Pack<T> down[2][4];
#pragma GCC unroll 4
      for (int j = 0; j < 4; ++j) {
        const Pack<T> b = load(from + (4 + j) * points.point_stride);
        const Pack<T> c = load(from + (8 + j) * points.point_stride);
        down[0][j] = load(from + j * points.point_stride) + b + c;
        down[1][j] = b - c - load(from + (12 + j) * points.point_stride);
      }
      const std::int64_t count = std::min(2 * run.count, block.width - run.x);
#pragma GCC unroll 2
      for (int i = 0; i < 2; ++i) {
        if (run.y + i >= block.height) continue;
        const Pack<T> even = down[i][0] + down[i][1] + down[i][2];
        const Pack<T> odd = down[i][1] - down[i][2] - down[i][3];
        nan_check = nan_check + select(lane < run.count, mul_add(even, 0, odd * 0), 0);
        const auto [low, high] = interleave(even + offset, odd + offset);
        S* to =
            output + run.plane + channel * block.channel_stride + (run.y + i) * block.width + run.x;
        if (channel + 2 < block.channels) {
          hwy::Prefetch(to + 2 * block.channel_stride);
          hwy::Prefetch(to + 2 * block.channel_stride + count - 1);
        }
        store(low, to, count);
        if (count > lanes) store(high, to + lanes, count - lanes);
      }
    }
  }
  return !any(isnan(nan_check));
}

template <class S, class T = Widened<S>>
void from_output(const TileBlock& block, const S* output, Points<T> points) {
  constexpr std::int64_t lanes = Pack<T>::lanes;
  Reader<S> reader(block, output);
  for (std::int64_t channel = 0; channel < block.channels; ++channel) {
    for (const TileRun run : block.runs) {
      const S* rows[2] = {reader.row(run, channel, 0), reader.row(run, channel, 1)};
      const Mask<T> masks[2] = {reader.inside(run, 0), reader.inside(run, lanes)};
      Pack<T> across[2][4];
#pragma GCC unroll 2
      for (int i = 0; i < 2; ++i) {
        const auto [a, b] = deinterleave(select(masks[0], load(rows[i]), 0),
                                         select(masks[1], load(rows[i] + lanes), 0));
        across[i][0] = a;
        across[i][1] = a + b;
        across[i][2] = a - b;
        across[i][3] = -b;
      }
      T* to = points.data + channel * points.pitch + run.column;
#pragma GCC unroll 4
      for (int j = 0; j < 4; ++j) {
        store(across[0][j], to + j * points.point_stride);
        store(across[0][j] + across[1][j], to + (4 + j) * points.point_stride);
        store(across[0][j] - across[1][j], to + (8 + j) * points.point_stride);
        store(-across[1][j], to + (12 + j) * points.point_stride);
      }
    }
  }
}

template <class S, class T = Widened<S>>
WinogradKernels<S> kernels() {
  static_assert(block_tiles + Pack<T>::lanes <= Points<T>::pitch);
  return {Pack<T>::lanes, from_input<S>, to_output<S>, from_output<S>};
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

template <class S>
WinogradKernels<S> winograd_kernels() {
  return EMBER_FOR_TARGET(kernels<S>)();
}

template WinogradKernels<Float16> winograd_kernels();
template WinogradKernels<BFloat16> winograd_kernels();
template WinogradKernels<float> winograd_kernels();
template WinogradKernels<double> winograd_kernels();

}  // namespace ember::detail::cpu
#endif
