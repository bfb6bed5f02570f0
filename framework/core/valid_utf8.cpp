#include "framework/core/valid_utf8.hpp"

#include <fmt/core.h>
#include <utf8proc.h>

namespace ember::detail {

std::string valid_utf8(std::string_view text) {
  std::string valid;
  while (!text.empty()) {
    const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
    utf8proc_int32_t code = 0;
    const auto size = utf8proc_iterate(bytes, std::ssize(text), &code);
    if (size > 0) {
      valid += text.substr(0, size);
    } else {
      valid += fmt::format("\\x{:02x}", *bytes);
    }
    text.remove_prefix(size > 0 ? size : 1);
  }
  return valid;
}

}  // namespace ember::detail
