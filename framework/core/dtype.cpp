#include "framework/core/dtype.hpp"

#include <array>
#include <ostream>

#include "framework/core/fail.hpp"

namespace ember {

std::string to_string(DType dtype) {
  constexpr std::array names{"bool",    "uint8",    "int32",   "int64",
                             "float16", "bfloat16", "float32", "float64"};
  const auto index = static_cast<std::size_t>(dtype);
  return index < names.size() ? names[index] : "unknown";
}

std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << to_string(dtype); }

void detail::refuse_non_floating(const char* operation, DType dtype) {
  fail("{}: expected a float dtype, but got {}", operation, dtype);
}

}  // namespace ember
