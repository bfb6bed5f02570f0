#pragma once

// Text on its way into a file or a message.

#include <cstdint>
#include <string>
#include <string_view>

namespace ember::detail {

struct Utf8Character {
  std::int32_t code = 0xFFFD;
  std::size_t size = 0;  ///< in bytes; 0 if they are not well-formed UTF-8
};

/// What `text` starts with. It must not be empty.
[[nodiscard]] Utf8Character first_character(std::string_view text);

/// In quotes and fit for a message: short, valid UTF-8, and without control characters.
[[nodiscard]] std::string in_quotes(std::string_view text);

/// Refuses text that Python could not decode.
void check_utf8(std::string_view text);

}  // namespace ember::detail
