#pragma once

// Convolutions for inference on channels-last tensors. Vector lanes run along the filters, sums are
// float32, and each result is finished before it is stored. The order of a sum depends on the plan
// alone, so the work may be split in any way.

#include <cstdint>
#include <memory>
#include <span>

#include "framework/backend/fuser.hpp"

namespace ember::detail::cpu {

/// `CpuFuser::folded_convolution`. The output overlaps no other tensor.
[[nodiscard]] std::unique_ptr<PreparedKernel> prepare_folded(const FoldedConvolution& folded);

// The algorithms. The direct one takes any plan, and the last is null where it would not pay.
[[nodiscard]] std::unique_ptr<PreparedKernel> folded_direct(const FoldedConvolution& folded);
[[nodiscard]] std::unique_ptr<PreparedKernel> folded_depthwise(const FoldedConvolution& folded);
[[nodiscard]] std::unique_ptr<PreparedKernel> folded_winograd(const FoldedConvolution& folded);

/// The scaled weight as panels [groups, panels, taps, channels, width], each of `width` filters.
/// Zeros fill a group's last panel.
struct PanelFormat {
  std::int64_t groups;
  std::int64_t width;
  /// Whether a lane holds two neighbouring channels in bfloat16, rather than one in float32.
  bool in_pairs = false;
  /// Empty, or a matrix [points, taps] that turns each kernel into points, which replace its taps.
  std::span<const float> transform = {};
};

/// What the algorithms share.
class FoldedKernel : public PreparedKernel {
 public:
  void pack() override;
  [[nodiscard]] std::int64_t packed_bytes() const override;

 protected:
  FoldedKernel(const FoldedConvolution& folded, const PanelFormat& format);

  /// The input in channels-last order: itself if it is in that order and has `dtype`, else a copy.
  /// With `padded` it includes the padding.
  [[nodiscard]] Tensor staged_input(DType dtype, bool padded) const;

  /// How many threads there is work for, at this many multiply-adds for each element of the output.
  [[nodiscard]] std::int64_t threads_for(std::int64_t cost) const;

  FoldedConvolution folded_;
  PanelFormat format_;
  std::int64_t panels_;      ///< in each group
  std::int64_t panel_size_;  ///< in lanes
  Tensor weights_;
  Tensor shift_;  ///< readable for a whole panel from any filter on
};

/// The extent of an axis with as much padding as its windows read.
[[nodiscard]] constexpr std::int64_t padded_extent(const WindowAxis& axis) {
  const std::int64_t reach = (axis.output - 1) * axis.stride + axis.span();
  return reach > axis.padding + axis.input ? reach : axis.padding + axis.input;
}

}  // namespace ember::detail::cpu
