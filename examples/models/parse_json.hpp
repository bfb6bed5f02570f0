#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace example {

/// The value in the text of the file at `path`, which errors name. Deep nesting is refused, since
/// reading, copying and printing a value recurse.
[[nodiscard]] nlohmann::json parse_json(std::string_view text, const std::string& path);

}  // namespace example
