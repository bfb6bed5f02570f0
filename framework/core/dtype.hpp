#pragma once

#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <string>

#include "framework/core/half.hpp"

namespace ember {

/// The type of a tensor's elements, in the order of promotion.
enum class DType : std::uint8_t {
  boolean,
  uint8,
  int32,
  int64,
  float16,
  bfloat16,
  float32,
  float64
};

/// Whether it is one of the four floats.
[[nodiscard]] constexpr bool is_floating(DType dtype) { return dtype >= DType::float16; }

/// Bytes per element.
[[nodiscard]] constexpr std::int64_t size_of(DType dtype) {
  switch (dtype) {
    case DType::boolean:
    case DType::uint8: return 1;
    case DType::float16:
    case DType::bfloat16: return 2;
    case DType::int32:
    case DType::float32: return 4;
    default: return 8;
  }
}

/// The dtype of a result computed from tensors of these two.
[[nodiscard]] constexpr DType promote_types(DType a, DType b) {
  if (a > b) return promote_types(b, a);
  return a == DType::float16 && b == DType::bfloat16 ? DType::float32 : b;
}

/// The dtype in which arithmetic on `dtype` is done: float32 for the 16-bit floats.
[[nodiscard]] constexpr DType widened(DType dtype) {
  return dtype == DType::float16 || dtype == DType::bfloat16 ? DType::float32 : dtype;
}

/// Whether a result may be written to `to` unasked: never float to integer, nor integer to bool.
[[nodiscard]] constexpr bool can_cast(DType from, DType to) {
  return is_floating(from) ? is_floating(to) : to != DType::boolean || from == DType::boolean;
}

/// PyTorch's name, such as "float32" or "bool".
[[nodiscard]] std::string to_string(DType dtype);
/// Prints `to_string`.
std::ostream& operator<<(std::ostream& stream, DType dtype);

/// The dtype whose elements are `T`.
template <class T>
inline constexpr DType dtype_of = [] {
  if constexpr (std::same_as<const T, const bool>)
    return DType::boolean;
  else if constexpr (std::same_as<const T, const std::uint8_t>)
    return DType::uint8;
  else if constexpr (std::same_as<const T, const std::int32_t>)
    return DType::int32;
  else if constexpr (std::same_as<const T, const std::int64_t>)
    return DType::int64;
  else if constexpr (std::same_as<const T, const Float16>)
    return DType::float16;
  else if constexpr (std::same_as<const T, const BFloat16>)
    return DType::bfloat16;
  else if constexpr (std::same_as<const T, const float>)
    return DType::float32;
  else {
    static_assert(std::same_as<const T, const double>, "no dtype has elements of this type");
    return DType::float64;
  }
}();

/// The C++ type in which arithmetic on `T` is done; see `widened`.
template <class T>
using Widened = std::conditional_t<widened(dtype_of<T>) == DType::float32, float, T>;

namespace detail {
[[noreturn]] void refuse_non_floating(const char* operation, DType dtype);
}  // namespace detail

/// Calls `kernel.operator()<T>()` with the element type of a float dtype, and refuses any other.
///
///     dispatch_floating("cube", x.dtype(), [&]<class T>() { ... x.span<const T>() ... });
template <class Kernel>
decltype(auto) dispatch_floating(const char* operation, DType dtype, Kernel&& kernel) {
  switch (dtype) {
    case DType::float16: return kernel.template operator()<Float16>();
    case DType::bfloat16: return kernel.template operator()<BFloat16>();
    case DType::float32: return kernel.template operator()<float>();
    case DType::float64: return kernel.template operator()<double>();
    default: detail::refuse_non_floating(operation, dtype);
  }
}

/// Calls `kernel.operator()<T>()` with the element type of any dtype.
template <class Kernel>
decltype(auto) dispatch(DType dtype, Kernel&& kernel) {
  switch (dtype) {
    case DType::boolean: return kernel.template operator()<bool>();
    case DType::uint8: return kernel.template operator()<std::uint8_t>();
    case DType::int32: return kernel.template operator()<std::int32_t>();
    case DType::int64: return kernel.template operator()<std::int64_t>();
    default: return dispatch_floating("dispatch", dtype, kernel);
  }
}

/// Converts an element as `to(dtype)` does. A float that no int64 holds, NaN included, becomes the
/// lowest int64; integers then wrap.
template <class To, class From>
[[nodiscard]] constexpr To convert(From value) {
  const Widened<From> wide = value;
  if constexpr (std::same_as<To, From>) {
    return value;
  } else if constexpr (std::same_as<To, bool>) {
    return wide != 0;
  } else if constexpr (std::integral<To> && is_floating(dtype_of<From>)) {
    return static_cast<To>(wide > -0x1p63F && wide < 0x1p63F ? static_cast<std::int64_t>(wide)
                                                             : INT64_MIN);
  } else {
    return static_cast<To>(wide);
  }
}

}  // namespace ember
