#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "framework/core/tensor/layout.hpp"

namespace ember::detail {

/// The cheapest loop nest that visits several strided operands together. Axes of extent 1 are
/// dropped, the rest are sorted by the first operand's strides, and neighbours are merged where
/// every operand allows it.
struct LoopPlan {
  static constexpr int max_operands = 5;
  /// One number per operand, in elements.
  using Offsets = std::array<std::int64_t, max_operands>;

  struct Axis {
    std::int64_t extent = 1;
    Offsets strides = {};
  };

  /// Innermost first. The spare one lets a kernel split an axis into blocks.
  std::array<Axis, max_rank + 1> axes = {};
  /// At least 1.
  int rank = 1;

  LoopPlan() = default;
  /// Each layout broadcasts to `shape`; a null one stands for a number. Offsets are left out.
  LoopPlan(const Shape& shape, std::span<const Layout* const> operands);

  /// The number of positions on the axes from `first` outwards.
  [[nodiscard]] std::int64_t count(int first = 0) const;
};

/// Walks the axes of a plan from `first` outwards, keeping each operand's offset.
class LoopCursor {
 public:
  /// Starts at the `position`th point of those axes.
  LoopCursor(const LoopPlan& plan, int first, std::int64_t position) : plan_(plan), first_(first) {
    for (int axis = first; axis < plan.rank && position > 0; ++axis) {
      move(axis, position % plan.axes[axis].extent);
      position /= plan.axes[axis].extent;
    }
  }

  [[nodiscard]] std::int64_t offset(int operand) const { return offsets_[operand]; }
  [[nodiscard]] std::int64_t index(int axis) const { return indices_[axis]; }

  void advance() {
    for (int axis = first_; axis < plan_.rank; ++axis) {
      if (indices_[axis] + 1 < plan_.axes[axis].extent) return move(axis, 1);
      move(axis, -indices_[axis]);
    }
  }

 private:
  void move(int axis, std::int64_t steps) {
    indices_[axis] += steps;
    for (int operand = 0; operand < LoopPlan::max_operands; ++operand) {
      offsets_[operand] += steps * plan_.axes[axis].strides[operand];
    }
  }

  const LoopPlan& plan_;
  int first_;
  std::array<std::int64_t, max_rank + 1> indices_ = {};
  LoopPlan::Offsets offsets_ = {};
};

}  // namespace ember::detail
