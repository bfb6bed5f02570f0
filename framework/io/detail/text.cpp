#include "framework/io/text.hpp"

#include <array>
#include <bit>

#include "framework/core/fail.hpp"

namespace ember::detail {

std::size_t utf8_length(std::string_view text) {
  const auto first = static_cast<unsigned char>(text[0]);
  const auto size = static_cast<std::size_t>(std::countl_one(first));
  if (size == 0) return 1;
  if (size == 1 || size > 4 || size > text.size()) return 0;
  char32_t code = first & (0x7FU >> size);
  for (const char next : text.substr(1, size - 1)) {
    if ((next & 0xC0) != 0x80) return 0;
    code = code << 6 | (next & 0x3F);
  }
  constexpr std::array<char32_t, 5> smallest{0, 0, 0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code >= smallest[size] && code <= 0x10FFFF && !is_surrogate ? size : 0;
}

std::string in_quotes(std::string_view text) {
  constexpr std::size_t longest = 200;
  std::string shown = "\"";
  while (!text.empty() && shown.size() < longest) {
    const auto first = static_cast<unsigned char>(text[0]);
    const std::size_t size = first < ' ' || first == 0x7F ? 0 : utf8_length(text);
    shown += size > 0 ? std::string(text.substr(0, size)) : fmt::format("\\x{:02x}", first);
    text.remove_prefix(size > 0 ? size : 1);
  }
  return shown + (text.empty() ? "\"" : "...\"");
}

void check_utf8(std::string_view text) {
  for (std::string_view rest = text; !rest.empty();) {
    const std::size_t size = utf8_length(rest);
    if (size == 0) fail("{} is not valid UTF-8", in_quotes(text));
    rest.remove_prefix(size);
  }
}

}  // namespace ember::detail
