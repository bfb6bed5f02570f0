// A folded convolution with one filter for each channel. It reads the input where it lies, through
// a pointer for each tap of a few windows. Taps in the padding point at zeros.

#include "framework/core/memory/allocator.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/conv/folded_depthwise.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/conv/folded-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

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

std::unique_ptr<PreparedKernel> depthwise(const FoldedConvolution& folded) {
  if (folded.output.dtype() == DType::float32) return std::make_unique<Depthwise<float>>(folded);
  return std::make_unique<Depthwise<BFloat16>>(folded);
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
