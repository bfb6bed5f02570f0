#pragma once

#include <cstdint>
#include <string>

namespace ember::detail {

/// Such as "12 B" or "1.5 MiB".
[[nodiscard]] std::string size_text(std::int64_t bytes);

}  // namespace ember::detail
