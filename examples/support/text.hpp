#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace example {

/// The non-empty lines of a UTF-8 file, with its typographic spaces, quotes and dashes made plain
/// spaces. The error for UTF-16 says how to convert it.
[[nodiscard]] std::vector<std::string> read_lines(const std::string& path);

/// The runs of letters and digits, and each punctuation mark on its own. ASCII is lower-cased, and
/// bytes beyond it count as letters.
[[nodiscard]] std::vector<std::string> words_of(std::string_view text);

/// 64-bit FNV-1a. Unlike `std::hash`, it is the same everywhere.
[[nodiscard]] std::uint64_t hash_of(std::string_view bytes);

}  // namespace example
