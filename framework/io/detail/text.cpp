#include "framework/io/detail/text.hpp"

#include <utf8proc.h>

#include "framework/core/fail.hpp"

namespace ember::detail {

Utf8Character first_character(std::string_view text) {
  utf8proc_int32_t code = 0;
  const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                     std::ssize(text), &code);
  return size > 0 ? Utf8Character{code, static_cast<std::size_t>(size)} : Utf8Character{};
}

std::string in_quotes(std::string_view text) {
  constexpr std::size_t longest = 200;
  std::string shown = "\"";
  while (!text.empty() && shown.size() < longest) {
    const auto first = static_cast<unsigned char>(text[0]);
    const std::size_t size = first < ' ' || first == 0x7F ? 0 : first_character(text).size;
    shown += size > 0 ? std::string(text.substr(0, size)) : fmt::format("\\x{:02x}", first);
    text.remove_prefix(size > 0 ? size : 1);
  }
  return shown + (text.empty() ? "\"" : "...\"");
}

void check_utf8(std::string_view text) {
  for (std::string_view rest = text; !rest.empty();) {
    const std::size_t size = first_character(rest).size;
    if (size == 0) fail("{} is not valid UTF-8", in_quotes(text));
    rest.remove_prefix(size);
  }
}

}  // namespace ember::detail
