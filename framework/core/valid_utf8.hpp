#pragma once

#include <string>
#include <string_view>

namespace ember::detail {

/// For a file whose readers insist on UTF-8. Each stray byte is spelled out as `\xe9`, so names
/// that differ only there stay apart.
[[nodiscard]] std::string valid_utf8(std::string_view text);

}  // namespace ember::detail
