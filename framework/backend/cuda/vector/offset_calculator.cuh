#pragma once

// Turns a linear index into offsets in strided tensors.

#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "framework/core/tensor/loop_plan.hpp"

namespace ember::detail::cuda {

/// Divides by a number that the host knows. A GPU has no integer division, so where both numbers
/// are below 2^31 this multiplies instead (Granlund and Montgomery, 1994).
class FastDivmod {
 public:
  struct Result {
    std::int64_t quotient;
    std::int64_t remainder;
  };

  FastDivmod() = default;
  explicit FastDivmod(std::int64_t value) : value_(value) {
    if (value <= 0 || value > INT32_MAX) return;
    const auto divisor = static_cast<std::uint64_t>(value);
    shift_ = static_cast<std::uint32_t>(std::bit_width(divisor - 1));
    factor_ = static_cast<std::uint32_t>((((1ULL << shift_) - divisor) << 32) / divisor + 1);
  }

  [[nodiscard]] __host__ __device__ std::int64_t value() const { return value_; }

  /// `number` is not negative.
  [[nodiscard]] __device__ Result divide(std::int64_t number) const {
    if ((number | value_) > INT32_MAX) return divide_wide(number, value_);
    const auto narrow = static_cast<std::uint32_t>(number);
    const std::uint32_t quotient = (__umulhi(narrow, factor_) + narrow) >> shift_;
    return {quotient, narrow - quotient * static_cast<std::uint32_t>(value_)};
  }

 private:
  static __device__ __noinline__ Result divide_wide(std::int64_t number, std::int64_t by) {
    return {number / by, number % by};
  }

  std::int64_t value_ = 1;
  std::uint32_t factor_ = 1;
  std::uint32_t shift_ = 0;
};

/// The axes of a LoopPlan for its first `operands`, as a kernel's argument. Declare that
/// `const __grid_constant__`, or each thread makes a copy.
template <int operands>
struct OffsetCalculator {
  using Offsets = std::array<std::int64_t, operands>;

  struct Axis {
    FastDivmod extent;
    Offsets strides = {};
  };

  std::array<Axis, max_rank> axes = {};
  int rank = 1;

  OffsetCalculator() = default;
  /// The axes from `first` outwards.
  explicit OffsetCalculator(const LoopPlan& plan, int first = 0)
      : rank(std::max(plan.rank - first, 1)) {
    for (int axis = first; axis < plan.rank; ++axis) {
      Axis& own = axes[axis - first];
      own.extent = FastDivmod(plan.axes[axis].extent);
      for (int k = 0; k < operands; ++k) own.strides[k] = plan.axes[axis].strides[k];
    }
  }

  /// Each operand's offset, in elements, at the `position`th point.
  [[nodiscard]] __device__ Offsets at(std::int64_t position) const {
    Offsets offsets = {};
#pragma unroll 1
    for (int axis = 0; axis < rank; ++axis) {
      const auto [outer, index] =
          axis + 1 < rank ? axes[axis].extent.divide(position) : FastDivmod::Result{0, position};
#pragma unroll
      for (int k = 0; k < operands; ++k) offsets[k] += index * axes[axis].strides[k];
      position = outer;
    }
    return offsets;
  }
};

}  // namespace ember::detail::cuda
