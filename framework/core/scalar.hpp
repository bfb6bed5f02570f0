#pragma once

#include <concepts>
#include <cstdint>
#include <string>

#include "framework/core/dtype.hpp"

namespace ember {

/// A number given to an operation: a bool, an integer or a float, kept without loss.
class Scalar {
 public:
  constexpr Scalar() : Scalar(0) {}
  template <std::integral T>
  constexpr Scalar(T value)
      : integer_(static_cast<std::int64_t>(value)),
        dtype_(std::same_as<T, bool> ? DType::boolean : DType::int64) {}
  template <std::floating_point T>
  constexpr Scalar(T value) : real_(static_cast<double>(value)), dtype_(DType::float64) {}

  /// bool, int64 or float64.
  [[nodiscard]] constexpr DType dtype() const { return dtype_; }

  /// The number, as `convert` gives it.
  template <class T>
  [[nodiscard]] constexpr T to() const {
    return dtype_ == DType::float64 ? convert<T>(real_) : convert<T>(integer_);
  }

  /// Whether the number is within the range of `dtype`. Floats and bools take any number.
  [[nodiscard]] bool fits(DType dtype) const;

 private:
  union {
    std::int64_t integer_;
    double real_;
  };
  DType dtype_;
};

/// Such as "2", "0.5" or "true".
[[nodiscard]] std::string to_string(Scalar value);

}  // namespace ember
