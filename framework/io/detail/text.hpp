#pragma once

// Text on its way into a file or a message.

#include <string>
#include <string_view>

namespace ember::detail {

/// The bytes of the well-formed UTF-8 sequence that `text` starts with, or 0. It must not be empty.
[[nodiscard]] std::size_t utf8_length(std::string_view text);

/// In quotes and fit for a message: short, valid UTF-8, and without control characters.
[[nodiscard]] std::string in_quotes(std::string_view text);

/// Refuses text that Python could not decode.
void check_utf8(std::string_view text);

}  // namespace ember::detail
