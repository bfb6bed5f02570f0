#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// All text here is UTF-8.

namespace example {

/// Takes the first character off the text, and gives its bytes and its code point. A stray byte
/// counts as the replacement character.
std::pair<std::string_view, std::int32_t> take_character(std::string_view& text);

/// Takes all but an unfinished last character off the text, with stray bytes replaced.
[[nodiscard]] std::string take_whole_characters(std::string& text);

[[nodiscard]] std::string utf8_of(std::int32_t code_point);

/// The parts of `text` between the separators, without empty ones.
[[nodiscard]] std::vector<std::string_view> pieces_of(std::string_view text,
                                                      std::string_view separators);

/// The non-empty lines of a text file.
[[nodiscard]] std::vector<std::string> read_lines(const std::string& path);

/// One spelling for all that differ only in case or in their Unicode form.
[[nodiscard]] std::string folded(std::string_view text);

/// The folded runs of letters and digits, and each symbol and punctuation mark on its own, the last
/// as ASCII. In scripts that put no spaces between words, such as Chinese, each character is a
/// word.
[[nodiscard]] std::vector<std::string> words_of(std::string_view text);

/// On one line, with single spaces, and cut to that many characters and "..." if it is longer.
[[nodiscard]] std::string one_line(std::string_view text, std::size_t characters = SIZE_MAX);

/// 64-bit FNV-1a. Unlike `std::hash`, it is the same everywhere.
[[nodiscard]] std::uint64_t hash_of(std::string_view bytes);

}  // namespace example
