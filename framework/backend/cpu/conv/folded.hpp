#pragma once

// Convolutions for inference on channels-last tensors. Vector lanes run along the filters, sums are
// float32, and each result is finished before it is stored. The order of a sum depends on the plan
// alone, so the work may be split in any way.

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "framework/backend/fuser.hpp"
#include "framework/core/function_ref.hpp"

namespace ember::detail::cpu {

/// `CpuFuser::folded_convolution`.
[[nodiscard]] std::unique_ptr<PreparedKernel> prepare_folded(const FoldedConvolution& folded);

// The algorithms. The direct one takes any plan, and so does AMX's in bfloat16. The last is null
// where it would not pay.
[[nodiscard]] std::unique_ptr<PreparedKernel> folded_amx(const FoldedConvolution& folded);
[[nodiscard]] std::unique_ptr<PreparedKernel> folded_direct(const FoldedConvolution& folded);
[[nodiscard]] std::unique_ptr<PreparedKernel> folded_depthwise(const FoldedConvolution& folded);
[[nodiscard]] std::unique_ptr<PreparedKernel> folded_winograd(const FoldedConvolution& folded);

/// The scaled weight as panels [groups, panels, taps, channels, width], each of `width` filters.
/// Zeros fill a group's last panel.
struct PanelFormat {
  std::int64_t groups;
  std::int64_t width;
  /// 0 where a lane holds a float32. Otherwise it holds two neighbouring terms in bfloat16, and
  /// zeros fill each panel up to a multiple of this many pairs.
  std::int64_t pairs = 0;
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

/// How rows, such as pixels, and panels are split into blocks.
struct Blocks {
  std::int64_t threads;
  std::int64_t rows;
  std::int64_t height;  ///< the most rows of a block
  std::int64_t unit;    ///< divides `height`, and the first row of each block
  std::int64_t panels;
  std::int64_t parts;     ///< the number of ranges of panels
  std::int64_t room = 0;  ///< the floats of scratch memory that a block needs, in whole cache lines
};

/// Calls `body(rows, panels, room)` in parallel. A thread goes through neighbouring blocks.
void for_each_block(const Blocks& blocks, FunctionRef<void(IndexRange, IndexRange, float*)> body);

/// The extent of an axis with as much padding as its windows read.
[[nodiscard]] constexpr std::int64_t padded_extent(const WindowAxis& axis) {
  const std::int64_t reach = (axis.output - 1) * axis.stride + axis.span();
  return reach > axis.padding + axis.input ? reach : axis.padding + axis.input;
}

/// Neighbouring elements of a row of the left operand.
struct Run {
  std::int64_t offset;
  std::int64_t length;
};

/// In a padded channels-last input, every window is the same few runs from its first element on.
class PaddedWindows {
 public:
  /// For a group of `channels` elements, which may be pairs.
  PaddedWindows(const Convolution& plan, std::int64_t channels);

  [[nodiscard]] std::span<const Run> runs() const { return runs_; }
  /// Writes where the window of each of these pixels of the output starts.
  void locate(IndexRange pixels, std::int64_t* starts) const;

 private:
  Convolution plan_;
  std::int64_t pixel_;
  std::int64_t row_;
  std::int64_t plane_;
  std::int64_t image_;
  std::vector<Run> runs_;
};

}  // namespace ember::detail::cpu
