#include "framework/core/tensor/loop_plan.hpp"

namespace ember::detail {
namespace {

using Axis = LoopPlan::Axis;

/// The first operand that moves along both axes decides.
bool belongs_inside(const Axis& a, const Axis& b) {
  for (int operand = 0; operand < LoopPlan::max_operands; ++operand) {
    const std::int64_t first = a.strides[operand];
    const std::int64_t second = b.strides[operand];
    if (first != 0 && second != 0 && first != second) return first < second;
  }
  return false;
}

bool continues(const Axis& inner, const Axis& outer) {
  for (int operand = 0; operand < LoopPlan::max_operands; ++operand) {
    if (outer.strides[operand] != inner.strides[operand] * inner.extent) return false;
  }
  return true;
}

}  // namespace

LoopPlan::LoopPlan(const Shape& shape, std::span<const Layout* const> operands) {
  int sorted = 0;
  for (int dim = -1; dim >= -shape.size(); --dim) {
    if (shape[dim] == 1) continue;
    Axis axis{.extent = shape[dim]};
    for (std::size_t operand = 0; operand < operands.size(); ++operand) {
      const Layout* layout = operands[operand];
      const bool moves =
          layout != nullptr && -dim <= layout->shape.size() && layout->shape[dim] != 1;
      axis.strides[operand] = moves ? layout->strides[dim] : 0;
    }
    int place = sorted++;
    for (; place > 0 && belongs_inside(axis, axes[place - 1]); --place)
      axes[place] = axes[place - 1];
    axes[place] = axis;
  }

  for (int next = 1; next < sorted; ++next) {
    if (continues(axes[rank - 1], axes[next])) {
      axes[rank - 1].extent *= axes[next].extent;
    } else {
      axes[rank++] = axes[next];
    }
  }
}

std::int64_t LoopPlan::count(int first) const {
  std::int64_t product = 1;
  for (int axis = first; axis < rank; ++axis) product *= axes[axis].extent;
  return product;
}

}  // namespace ember::detail
