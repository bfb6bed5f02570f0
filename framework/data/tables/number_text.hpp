#pragma once

#include <optional>
#include <string_view>

namespace ember::detail {

/// The number that all of `text` spells, where `decimal` is '.' or ','. The thousands separator may
/// be the other of the two, a space or an apostrophe.
[[nodiscard]] std::optional<double> parse_number(std::string_view text, char decimal);

/// Whether it is a number with either decimal mark.
[[nodiscard]] bool is_number(std::string_view text);

/// As Python, R and JSON spell them.
[[nodiscard]] std::optional<bool> parse_boolean(std::string_view text);

/// Whether it is blank, or says that a value is missing, as "NA" does.
[[nodiscard]] bool is_missing(std::string_view text);

}  // namespace ember::detail
