// A folded convolution of bfloat16 on AMX. A tile's rows must be evenly spaced and whole steps
// long, so the windows of a block of pixels are first copied into such rows.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/conv/folded_amx.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/conv/folded-inl.hpp"
#include "framework/backend/cpu/gemm/amx-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_AVX3

class OnTiles final : public FoldedKernel {
 public:
  explicit OnTiles(const FoldedConvolution& folded)
      : FoldedKernel(folded, {folded.plan.groups, side, tile_side}),
        windows_(folded.plan, folded.plan.channels),
        steps_(panel_size_ / amx::step_size),
        pitch_((steps_ | 1) * side) {}

  void run() override {
    const Convolution& plan = folded_.plan;
    const Tensor input = staged_input(DType::bfloat16, true);
    const std::int64_t threads = threads_for(ceil_div(plan.channels * plan.taps(), 8));
    const std::int64_t pixels = plan.batch * plan.outputs();
    const std::int64_t panels = plan.groups * panels_;
    // Threads share whichever is smaller: the weights, or the windows.
    const bool splits_panels = plan.filters > pixels;
    // A sliver stays in L1 where the weights stay in L2. Larger ones are read for several.
    const std::int64_t height = packed_bytes() > 1 << 18 ? max_pixels : side;
    for_each_block({.threads = threads,
                    .rows = pixels,
                    .height = height,
                    .unit = side,
                    .panels = panels,
                    .parts = splits_panels ? std::min(threads, panels) : 1,
                    .room = (std::min(height, ceil_div(pixels, side) * side) * pitch_ + side) / 2},
                   [&](IndexRange block, IndexRange part, float* room) {
                     convolve(input.data<BFloat16>(), block, part,
                              reinterpret_cast<BFloat16*>(room));
                   });
  }

 private:
  static constexpr std::int64_t side = amx::side;
  static constexpr std::int64_t max_pixels = 4 * side;

  /// Zeros fill up each row's last step.
  void unfold(const BFloat16* input, IndexRange pixels, BFloat16* rows) const {
    const hn::ScalableTag<std::uint16_t> codes;
    std::int64_t starts[max_pixels];
    windows_.locate(pixels, starts);
    for (std::int64_t i = 0; i < pixels.size(); ++i) {
      std::uint16_t* to = &rows[i * pitch_].bits;
      for (std::int64_t j = 0; j < pitch_; j += side) __builtin_prefetch(to + pitch_ + j);
      for (const Run run : windows_.runs()) {
        const std::uint16_t* const from = &input[starts[i] + run.offset].bits;
        std::int64_t j = 0;
        for (; j + side < run.length; j += side)
          hn::StoreU(hn::LoadU(codes, from + j), codes, to + j);
        const auto rest = hn::FirstN(codes, static_cast<std::size_t>(run.length - j));
        hn::StoreU(hn::MaskedLoad(rest, codes, from + j), codes, to + j);
        to += run.length;
      }
      hn::StoreU(hn::Zero(codes), codes, to);
    }
  }

  void convolve(const BFloat16* input, IndexRange pixels, IndexRange panels, BFloat16* rows) const {
    const Convolution& plan = folded_.plan;
    const Finisher<BFloat16> finish(folded_);
    BFloat16* const output = folded_.output.data<BFloat16>();
    const ConfiguredTiles configured;
    const std::int64_t pitch = plan.groups * plan.filters;
    const std::int64_t slivers = ceil_div(pixels.size(), side);
    // While a panel is multiplied, the next is fetched.
    const std::int64_t fetched = slivers > 1 ? ceil_div(side, slivers) : 0;
    // A square is finished while the next one is still being multiplied.
    alignas(64) float sums[side * side];
    std::int64_t index = 0, height = 0, width = 0;
    const auto finish_square = [&]() HWY_ATTR {
      for (std::int64_t j = 0; j < width; j += lanes) {
        for (std::int64_t i = 0; i < height; ++i) {
          const std::int64_t at = index + i * pitch + j;
          store_flushed(finish.finished(load(sums + i * side + j), at, width - j), output + at,
                        width - j);
        }
      }
    };
    for (std::int64_t panel = panels.begin; panel < panels.end; ++panel) {
      const std::int64_t group = panel / panels_;
      if (panel == panels.begin || panel % panels_ == 0)
        unfold(input + group * plan.channels, pixels, rows);
      const std::int64_t filter = group * plan.filters + panel % panels_ * side;
      const Pair* const weights = weights_.data<Pair>() + panel * panel_size_;
      const Pair* ahead = weights + panel_size_;
      for (std::int64_t top = 0; top < pixels.size(); top += side) {
        for (std::int64_t i = 0; i < side; ++i)
          finish.prefetch((pixels.begin + top + i) * pitch + filter);
        amx::multiply_square(
            {reinterpret_cast<const Pair*>(&rows[top * pitch_]), pitch_ / 2, tile_side}, weights,
            steps_, {shift_.data<float>() + filter, 0}, [&] {
              for (std::int64_t i = 0; i < fetched; ++i, ahead += tile_side)
                __builtin_prefetch(ahead, 0, 2);
            });
        finish_square();
        amx::store_square({sums, side});
        index = (pixels.begin + top) * pitch + filter;
        height = std::min(side, pixels.size() - top);
        width = std::min(side, (group + 1) * plan.filters - filter);
      }
    }
    finish_square();
  }

  PaddedWindows windows_;
  std::int64_t steps_;
  std::int64_t pitch_;  ///< an odd number of cache lines, so that rows do not evict one another
};

#endif

std::unique_ptr<PreparedKernel> on_tiles([[maybe_unused]] const FoldedConvolution& folded) {
#if HWY_TARGET == HWY_AVX3
  return std::make_unique<OnTiles>(folded);
#else
  return nullptr;
#endif
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

std::unique_ptr<PreparedKernel> folded_amx(const FoldedConvolution& folded) {
  return EMBER_FOR_TARGET(on_tiles)(folded);
}

}  // namespace ember::detail::cpu
#endif
