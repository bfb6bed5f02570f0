// A folded convolution as an implicit matrix product: it reads each window where it lies in the
// padded input.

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
      : FoldedKernel(folded,
                     {folded.plan.groups, panel_width(folded.plan.filters), in_pairs ? 1 : 0}),
        channels_(folded.plan.channels / (in_pairs ? 2 : 1)),
        windows_(folded.plan, channels_),
        product_(windows_.runs(), format_.width) {}

  void run() override {
    const Convolution& plan = folded_.plan;
    const Tensor input = staged_input(in_pairs ? DType::bfloat16 : DType::float32, true);
    const std::int64_t threads = threads_for(plan.channels * plan.taps());
    const std::int64_t rows = plan.batch * plan.outputs();
    const bool splits_panels = rows < threads * rows_per_fetch ||
                               weights_.numel() > 8 * (input.numel() + folded_.output.numel());
    const std::int64_t panels = plan.groups * panels_;
    for_each_block({.threads = threads,
                    .rows = rows,
                    .height = max_pixels,
                    .unit = mr,
                    .panels = panels,
                    .parts = splits_panels ? panels : 1},
                   [&](IndexRange pixels, IndexRange part, float* /*room*/) {
                     convolve(input.data<T>(), pixels, part);
                   });
  }

 private:
  static constexpr bool in_pairs = !std::same_as<T, float>;
  static constexpr std::int64_t max_pixels = 60;

  void convolve(const T* input, IndexRange pixels, IndexRange panels) const {
    const Convolution& plan = folded_.plan;
    std::int64_t windows[max_pixels + mr] = {};
    windows_.locate(pixels, windows);
    HWY_ALIGN float sums[(max_pixels + mr) * nr<float>];
    const Finisher<S> finish(folded_);
    const std::int64_t pitch = plan.groups * plan.filters;
    const std::int64_t columns = format_.width;
    for (std::int64_t panel = panels.begin; panel < panels.end; ++panel) {
      const std::int64_t group = panel / panels_;
      const std::int64_t filter = group * plan.filters + panel % panels_ * columns;
      const Destination<S> destination{finish,
                                       shift_.data<float>() + filter,
                                       pixels.begin * pitch + filter,
                                       pitch,
                                       pixels.size(),
                                       std::min(columns, (group + 1) * plan.filters - filter)};
      product_(input + group * channels_, windows, pixels.size(),
               weights_.data<T>() + panel * panel_size_, sums, &destination);
    }
  }

  std::int64_t channels_;  ///< of a group, in elements of `T`
  PaddedWindows windows_;
  PanelProduct<S, T> product_;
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
