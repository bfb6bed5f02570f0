#pragma once

#include <cstdint>
#include <vector>

#include "framework/backend/cpu/gemm/gemm.hpp"

namespace ember::detail::cpu {

/// The float64 part of a matrix of running sums. They spill into it now and then, so that their
/// rounding error does not grow with their length. Short sums never spill, and cost nothing.
template <class T>
class LongSums {
 public:
  LongSums(Matrix<T> sums, std::int64_t rows, std::int64_t width)
      : sums_(sums), rows_(rows), width_(width) {}

  /// Moves the running sums here. `rescale(row)` is first applied to what came before.
  template <class Rescale>
  void spill(const Rescale& rescale) {
    spilled_.resize(static_cast<std::size_t>(rows_ * width_));
    for (std::int64_t i = 0; i < rows_; ++i) {
      const double factor = rescale(i);
      for (std::int64_t j = 0; j < width_; ++j) {
        spilled_[i * width_ + j] = spilled_[i * width_ + j] * factor + sums_(i, j);
        sums_(i, j) = 0;
      }
    }
  }
  void spill() { spill(unscaled); }

  /// Leaves the whole sums where the running ones were.
  template <class Rescale>
  void finish(const Rescale& rescale) {
    if (spilled_.empty()) return;
    spill(rescale);
    for (std::int64_t i = 0; i < rows_; ++i) {
      for (std::int64_t j = 0; j < width_; ++j)
        sums_(i, j) = static_cast<T>(spilled_[i * width_ + j]);
    }
  }
  void finish() { finish(unscaled); }

 private:
  static double unscaled(std::int64_t /*row*/) { return 1; }

  Matrix<T> sums_;
  std::int64_t rows_;
  std::int64_t width_;
  std::vector<double> spilled_;
};

}  // namespace ember::detail::cpu
