// Pooling of channels-last tensors, one window at a time. Vector lanes run along the channels.

#include "framework/backend/cpu/pool/channels_last.hpp"

#include <algorithm>
#include <vector>

#include "framework/backend/cpu/fuser.hpp"
#include "framework/core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/pool/channels_last.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/vector/pack-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

using Kind = Pooling::Kind;
using Windows = std::array<std::vector<Taps>, max_window_axes>;

template <class S>
class ChannelsLastPool final : public PreparedKernel {
 public:
  ChannelsLastPool(const Pooling& plan, Windows windows, const Tensor& input, const Tensor& out)
      : plan_(plan), windows_(std::move(windows)), input_(input), out_(out) {}

  void run() override {
    const std::int64_t rows = out_.size(0) * plan_.axes[0].output * plan_.axes[1].output;
    const std::int64_t row_size = std::max(input_.numel(), out_.numel()) / rows;
    parallel_for(rows, ceil_div(1 << 15, row_size), [&](std::int64_t row, std::int64_t end) {
      for (; row < end; ++row) {
        if (plan_.kind == Kind::max) {
          pool_row<true>(row);
        } else {
          pool_row<false>(row);
        }
      }
    });
  }

 private:
  template <bool is_max>
  void pool_row(std::int64_t row) const {
    using P = Pack<float>;
    const auto [depth, height, width] = plan_.axes;
    const Taps deep = windows_[0][row / height.output % depth.output];
    const Taps high = windows_[1][row % height.output];
    const std::int64_t channels = input_.size(1);
    const std::int64_t pitch = width.input * channels;
    const std::int64_t slice = row / height.output / depth.output * depth.input + deep.first;
    const S* const top = input_.data<S>() + (slice * height.input + high.first) * pitch;
    S* to = out_.data<S>() + row * width.output * channels;
    const auto fold = [](P a, P b) HWY_ATTR { return is_max ? maximum(a, b) : a + b; };
    for (const Taps wide : windows_[2]) {
      const P divisor = plan_.kind == Kind::mean ? P(deep.counted) * high.counted * wide.counted
                                                 : P(plan_.divisor);
      // Takes this many vectors of channels, each of `count` lanes at most.
      const auto pool_vectors = [&]<int vectors>(std::int64_t c, std::int64_t count) HWY_ATTR {
        const P start = is_max ? -std::numeric_limits<float>::infinity() : 0;
        P totals[vectors], lines[vectors];
        for (P& total : totals) total = start;
        for (std::int64_t d = 0; d < deep.count; ++d) {
          for (std::int64_t h = 0; h < high.count; ++h) {
            const S* from = top +
                            (d * depth.dilation * height.input + h * height.dilation) * pitch +
                            wide.first * channels + c;
            for (int v = 0; v < vectors; ++v) lines[v] = load(from + v * P::lanes, count);
            for (std::int64_t w = 1; w < wide.count; ++w) {
              from += width.dilation * channels;
              for (int v = 0; v < vectors; ++v)
                lines[v] = fold(lines[v], load(from + v * P::lanes, count));
            }
            for (int v = 0; v < vectors; ++v) totals[v] = fold(totals[v], lines[v]);
          }
        }
        for (int v = 0; v < vectors; ++v)
          store(is_max ? totals[v] : totals[v] / divisor, to + c + v * P::lanes, count);
      };
      std::int64_t c = 0;
      for (; c + 4 * P::lanes <= channels; c += 4 * P::lanes)
        pool_vectors.template operator()<4>(c, P::lanes);
      for (; c < channels; c += P::lanes) pool_vectors.template operator()<1>(c, channels - c);
      to += channels;
    }
  }

  Pooling plan_;
  Windows windows_;
  Tensor input_;
  Tensor out_;
};

std::unique_ptr<PreparedKernel> prepare(const Pooling& plan, const Tensor& input,
                                        const Tensor& out) {
  if (out.numel() == 0) return nullptr;
  Windows windows;
  std::array<std::int64_t, max_window_axes> longest = {};
  for (int a = 0; a < max_window_axes; ++a) {
    for (std::int64_t w = 0; w < plan.axes[a].output; ++w) {
      windows[a].push_back(plan.taps(plan.axes[a], w));
      longest[a] = std::max(longest[a], windows[a].back().count);
    }
  }
  // A sum adds up each row, and then the rows. Longer chains could round by more than 1e-5.
  if (plan.kind != Kind::max && longest[0] * longest[1] + longest[2] > 160) return nullptr;
  if (out.dtype() == DType::float32)
    return std::make_unique<ChannelsLastPool<float>>(plan, std::move(windows), input, out);
  if (out.dtype() == DType::bfloat16)
    return std::make_unique<ChannelsLastPool<BFloat16>>(plan, std::move(windows), input, out);
  return nullptr;
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

std::unique_ptr<PreparedKernel> prepare_channels_last_pool(const Pooling& plan, const Tensor& input,
                                                           const Tensor& out) {
  return EMBER_FOR_TARGET(prepare)(plan, input, out);
}

std::unique_ptr<PreparedKernel> CpuFuser::channels_last_pool(const Pooling& plan,
                                                             const Tensor& input,
                                                             const Tensor& out) const {
  return prepare_channels_last_pool(plan, input, out);
}

}  // namespace ember::detail::cpu
#endif
