#pragma once

// What a window's elements are folded into, in the order of their positions.

#include "framework/backend/cuda/elements.cuh"
#include "framework/backend/cuda/math.cuh"
#include "framework/backend/cuda/pool_passes.hpp"

namespace ember::detail::cuda {

template <class T, class Total>
struct WindowSum {
  using Value = T;
  using Position = std::int32_t;  ///< unused
  static constexpr bool is_max = false;

  Total total = 0;

  [[nodiscard]] __device__ static WindowSum of(T value, std::int64_t /*at*/) { return {value}; }
  [[nodiscard]] __device__ WindowSum then(WindowSum later) const { return {total + later.total}; }
  [[nodiscard]] __device__ T result(T divisor) const { return static_cast<T>(total / divisor); }
};

/// NaN wins, and of equal values the first.
template <class T, class Index>
struct WindowMax {
  using Value = T;
  using Position = Index;
  static constexpr bool is_max = true;

  T top = lowest<T>;
  Position at = -1;  ///< while there is no element

  [[nodiscard]] __device__ static WindowMax of(T value, std::int64_t place) {
    return {value, static_cast<Position>(place)};
  }
  [[nodiscard]] __device__ WindowMax then(WindowMax later) const {
    return at >= 0 && (top >= later.top || is_nan(top)) ? *this : later;
  }
  [[nodiscard]] __device__ T result(T /*divisor*/) const { return top; }
};

/// Calls `kernel.operator()<Fold>()` with the fold for a pass. Its positions are as wide as those
/// of `to`.
template <class Kernel>
void dispatch_fold(const Pooling& plan, const Planes& to, Kernel&& kernel) {
  const bool is_narrow = to.values.dtype() == DType::float32;
  if (plan.kind == Pooling::Kind::max) {
    if (!is_narrow) return kernel.template operator()<WindowMax<double, std::int64_t>>();
    const DType positions =
        to.positions.defined() ? to.positions.dtype() : plan.position_dtype(DType::float32);
    if (positions == DType::int32)
      return kernel.template operator()<WindowMax<float, std::int32_t>>();
    return kernel.template operator()<WindowMax<float, std::int64_t>>();
  }
  if (!is_narrow) return kernel.template operator()<WindowSum<double, double>>();
  if (in_all_axes(most_taps, plan) <= longest_narrow_sum)
    return kernel.template operator()<WindowSum<float, float>>();
  kernel.template operator()<WindowSum<float, double>>();
}

/// `Planes` as a kernel's argument.
template <class T, class Position>
struct PlaneData {
  explicit PlaneData(const Planes& planes)
      : values(planes.values.data<T>()), positions(planes.positions.data_or_null<Position>()) {}

  T* values;
  Position* positions;
};

}  // namespace ember::detail::cuda
