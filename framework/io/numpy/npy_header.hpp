#pragma once

// The Python dictionary at the start of an npy file.

#include <bit>
#include <string>
#include <string_view>

#include "framework/io/detail/elements.hpp"

namespace ember::detail {

struct NpyHeader {
  const StoredType* type = nullptr;
  std::endian order = std::endian::little;
  bool fortran_order = false;
  Shape shape;
};

[[nodiscard]] NpyHeader parse_npy_header(std::string_view text);
/// Without padding, and for little-endian elements.
[[nodiscard]] std::string to_python(const NpyHeader& header);

}  // namespace ember::detail
