#pragma once

// The accumulators of a window. They take its elements in the order of their positions.

#include "framework/backend/cuda/pool/passes.hpp"
#include "framework/backend/cuda/vector/elements.cuh"
#include "framework/backend/cuda/vector/math.cuh"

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

  T max = lowest<T>();
  Position at = -1;  ///< while there is no element

  [[nodiscard]] __device__ static WindowMax of(T value, std::int64_t place) {
    return {value, static_cast<Position>(place)};
  }
  [[nodiscard]] __device__ WindowMax then(WindowMax later) const {
    return at >= 0 && (max >= later.max || is_nan(max)) ? *this : later;
  }
  [[nodiscard]] __device__ T result(T /*divisor*/) const { return max; }
};

/// Calls `kernel.operator()<Fold>()` with the fold for a pass. Its positions are as wide as those
/// of `to`.
template <class Kernel>
void dispatch_fold(const Pooling& plan, const Planes& to, Kernel&& kernel) {
  const bool is_narrow = to.values.dtype() != DType::float64;
  if (plan.kind == Pooling::Kind::max) {
    if (!is_narrow) return kernel.template operator()<WindowMax<double, std::int64_t>>();
    const DType positions =
        to.positions.defined() ? to.positions.dtype() : plan.position_dtype(DType::float32);
    if (positions == DType::int32)
      return kernel.template operator()<WindowMax<float, std::int32_t>>();
    return kernel.template operator()<WindowMax<float, std::int64_t>>();
  }
  if (!is_narrow) return kernel.template operator()<WindowSum<double, double>>();
  if (product_over_axes(max_taps, plan) <= longest_float32_sum)
    return kernel.template operator()<WindowSum<float, float>>();
  kernel.template operator()<WindowSum<float, double>>();
}

/// `Planes` as a kernel's argument. Values are read and written as `T`, and a float may be stored
/// in 16 bits. All threads take the same branch on that, so one kernel serves every pair of dtypes.
template <class T, class Position>
class PlaneData {
 public:
  explicit PlaneData(const Planes& planes)
      : positions(planes.positions.data_or_null<Position>()),
        values_(planes.values.bytes()),
        dtype_(planes.values.dtype()) {}

  [[nodiscard]] __device__ T value(std::int64_t i) const {
    return with_values([&](const auto* values) { return cast<T>(values[i]); });
  }

  __device__ void set_value(std::int64_t i, T value) const {
    with_values([&]<class S>(S* values) { values[i] = cast<S>(value); });
  }

  Position* positions;

 private:
  template <class Use>
  __device__ auto with_values(Use use) const {
    if (std::same_as<T, double> || dtype_ == DType::float32) return use(static_cast<T*>(values_));
    if (dtype_ == DType::bfloat16) return use(static_cast<BFloat16*>(values_));
    return use(static_cast<Float16*>(values_));
  }

  void* values_;
  DType dtype_;
};

}  // namespace ember::detail::cuda
