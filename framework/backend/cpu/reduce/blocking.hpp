#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "framework/backend/cpu/reduce/reduce_kernels.hpp"
#include "framework/core/tensor/loop_plan.hpp"

namespace ember::detail::cpu {

/// A loop in which one axis moves by whole runs.
class Runs {
 public:
  using Axis = LoopPlan::Axis;

  Runs(const Shape& shape, const std::array<const Layout*, 3>& operands) : plan_(shape, operands) {}

  [[nodiscard]] const LoopPlan& plan() const { return plan_; }
  /// The chosen axis, before it was cut.
  [[nodiscard]] const Axis& axis() const { return axis_; }

  /// Chooses the innermost axis of at least this extent, or else the longest.
  void choose(std::int64_t extent) {
    chosen_ = 0;
    for (int next = 1; next < plan_.rank && plan_.axes[chosen_].extent < extent; ++next) {
      if (plan_.axes[next].extent > plan_.axes[chosen_].extent) chosen_ = next;
    }
    axis_ = plan_.axes[chosen_];
  }

  /// Cuts the chosen axis into runs of at most `longest`, and returns their length.
  std::int64_t cut(std::int64_t longest) {
    run_ = std::min(longest, axis_.extent);
    Axis& outer = plan_.axes[chosen_];
    outer.extent = run_ == axis_.extent ? 1 : ceil_div(axis_.extent, run_);
    for (std::int64_t& stride : outer.strides) stride *= run_;
    return run_;
  }

  [[nodiscard]] std::int64_t run_at(const LoopCursor& cursor) const {
    return std::min(run_, axis_.extent - cursor.index(chosen_) * run_);
  }

 private:
  LoopPlan plan_;
  Axis axis_;
  int chosen_ = 0;
  std::int64_t run_ = 0;
};

/// The order of a reduction, and so its bits. A tile is a run of results along one kept axis, and a
/// block is the tile's elements over a run of one reduced axis. Blocks are read in place where one
/// of the two axes is contiguous, and packed into a buffer otherwise. Their partial results merge
/// pairwise within a chunk, so the rounding error grows only with the logarithm of the length.
/// Chunks merge from first to last.
class Blocking {
 protected:
  /// The operands of the plans. Over reduced axes, `place` counts the elements of a line.
  enum Operand : std::uint8_t { source, result, place };

  /// The elements of a block that must stay in L1.
  static constexpr std::int64_t block_capacity = 4096;

  /// It reads no elements, and `out` must have some.
  Blocking(const Reduce& plan, const Tensor& input, DimSet dims, const Tensor& out);

  [[nodiscard]] std::int64_t first_block_of(std::int64_t chunk) const {
    return blocks_.plan().count() * chunk / chunks_;
  }

  /// Merges `count` blocks. Each call of `next(partials)` gives the partial results of one.
  template <class Next>
  void merge_pairwise(std::int64_t count, Partials& into, const Next& next) const {
    next(into);
    for (std::int64_t done = 1; done < count; done *= 2) {
      Partials other;
      merge_pairwise(std::min(done, count - done), other, next);
      kernels_.merge(into, other);
    }
  }

  DType dtype_;  ///< of the arithmetic
  const ReduceKernels& kernels_;
  Runs tiles_;
  Runs blocks_;
  std::int64_t grain_;       ///< the fewest elements per task
  std::int64_t chunks_ = 1;  ///< of each tile's blocks, for the threads to share
  bool along_ = false;
  bool in_place_ = false;

 private:
  void choose_axes(DType input);
  void cut_axes();
};

}  // namespace ember::detail::cpu
