// A folded convolution as an implicit matrix product. In a padded channels-last input, every window
// is the same few runs of memory from its first element on, so nothing is unfolded.

#include "framework/backend/cpu/gemm/bfloat16_unit.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/conv/folded_direct.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/conv/folded-inl.hpp"
#include "framework/backend/cpu/gemm/pairs-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

/// Writes elements of type `S`, and multiplies those of type `T`: floats or pairs of bfloat16.
template <class S, class T>
class Direct final : public FoldedKernel {
 public:
  explicit Direct(const FoldedConvolution& folded)
      : FoldedKernel(folded, {folded.plan.groups, panel_width(folded.plan.filters), in_pairs}),
        channels_(folded.plan.channels / (in_pairs ? 2 : 1)),
        pixel_(folded.plan.groups * channels_),
        row_(pixel_ * padded_extent(folded.plan.axes[2])),
        plane_(row_ * padded_extent(folded.plan.axes[1])),
        image_(plane_ * padded_extent(folded.plan.axes[0])),
        product_(window_runs(), format_.width) {}

  void run() override {
    const Convolution& plan = folded_.plan;
    const Tensor input = staged_input(in_pairs ? DType::bfloat16 : DType::float32, true);
    // Threads share whichever is smaller: the weights, or the images.
    const bool splits_panels = weights_.numel() > input.numel() + folded_.output.numel();
    const std::int64_t panels = plan.groups * panels_;
    for_each_block(
        threads_for(plan.channels * plan.taps()), plan.batch * plan.outputs(), max_pixels, panels,
        splits_panels ? panels : 1,
        [&](IndexRange pixels, IndexRange part) { convolve(input.data<T>(), pixels, part); });
  }

 private:
  static constexpr bool in_pairs = !std::same_as<T, float>;
  static constexpr std::int64_t max_pixels = 60;

  [[nodiscard]] std::vector<Run> window_runs() const {
    const auto& [depth, height, width] = folded_.plan.axes;
    std::vector<Run> runs;
    for (std::int64_t tap = 0; tap < folded_.plan.taps(); ++tap) {
      const std::int64_t offset = tap / width.kernel / height.kernel * depth.dilation * plane_ +
                                  tap / width.kernel % height.kernel * height.dilation * row_ +
                                  tap % width.kernel * width.dilation * pixel_;
      if (runs.empty() || runs.back().offset + runs.back().length != offset)
        runs.push_back({offset, 0});
      runs.back().length += channels_;
    }
    return runs;
  }

  void convolve(const T* input, IndexRange pixels, IndexRange panels) const {
    const Convolution& plan = folded_.plan;
    const auto& [depth, height, width] = plan.axes;
    std::int64_t windows[max_pixels + mr] = {};
    Pixel at(plan, pixels.begin);
    for (std::int64_t i = 0; i < pixels.size(); ++i, at.advance()) {
      windows[i] = at.image * image_ + at.z * depth.stride * plane_ + at.y * height.stride * row_ +
                   at.x * width.stride * pixel_;
    }
    HWY_ALIGN float sums[(max_pixels + mr) * nr<float>];
    const Finisher<S> finish(folded_);
    const std::int64_t pitch = plan.groups * plan.filters;
    const std::int64_t columns = format_.width;
    for (std::int64_t panel = panels.begin; panel < panels.end; ++panel) {
      const std::int64_t group = panel / panels_;
      const std::int64_t filter = group * plan.filters + panel % panels_ * columns;
      const std::int64_t count = std::min(columns, (group + 1) * plan.filters - filter);
      const float* const shift = shift_.data<float>() + filter;
      product_(input + group * channels_, windows, pixels.size(),
               weights_.data<T>() + panel * panel_size_, sums,
               [&](std::int64_t first, std::int64_t rows) HWY_ATTR {
                 for (std::int64_t i = first; i < first + rows; ++i) {
                   for (std::int64_t j = 0; j < count; j += lanes) {
                     finish(load(sums + i * columns + j) + load(shift + j),
                            (pixels.begin + i) * pitch + filter + j, count - j);
                   }
                 }
               });
    }
  }

  // The channels of a group, and the strides of the padded input, in elements of `T`.
  std::int64_t channels_;
  std::int64_t pixel_;
  std::int64_t row_;
  std::int64_t plane_;
  std::int64_t image_;
  PanelProduct<T> product_;
};

std::unique_ptr<PreparedKernel> direct(const FoldedConvolution& folded) {
  if (folded.output.dtype() == DType::float32)
    return std::make_unique<Direct<float, float>>(folded);
#if HWY_TARGET == HWY_AVX3
  if (bfloat16_unit() != BFloat16Unit::none && folded.plan.channels % 2 == 0)
    return std::make_unique<Direct<BFloat16, Pair>>(folded);
#endif
  return std::make_unique<Direct<BFloat16, float>>(folded);
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

std::unique_ptr<PreparedKernel> folded_direct(const FoldedConvolution& folded) {
  return EMBER_FOR_TARGET(direct)(folded);
}

}  // namespace ember::detail::cpu
#endif
