#include "framework/core/scalar.hpp"

#include <fmt/core.h>

namespace ember {

bool Scalar::fits(DType dtype) const {
  if (is_floating(dtype) || dtype == DType::boolean) return true;
  if (dtype_ == DType::float64 && !(real_ >= -0x1p63 && real_ < 0x1p63)) return false;
  const auto whole = to<std::int64_t>();
  return dispatch(dtype,
                  [&]<class T>() { return convert<std::int64_t>(convert<T>(whole)) == whole; });
}

std::string to_string(Scalar value) {
  switch (value.dtype()) {
    case DType::boolean: return value.to<bool>() ? "true" : "false";
    case DType::int64: return std::to_string(value.to<std::int64_t>());
    default: return fmt::format("{}", value.to<double>());
  }
}

}  // namespace ember
