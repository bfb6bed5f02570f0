#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace example::tokenization {

/// Byte-level vocabularies show each byte as a visible character: its own in Latin-1, or else one
/// from U+0100 on.
[[nodiscard]] std::string spell_bytes(std::string_view bytes);
/// The bytes that a token spells, or the token itself if it has another character.
[[nodiscard]] std::string unspell_bytes(std::string_view token);

/// How many bytes at the start are valid UTF-8.
[[nodiscard]] std::size_t valid_prefix(std::string_view text);
/// With U+FFFD for each stray byte and each unfinished character.
[[nodiscard]] std::string with_replacement_characters(std::string_view bytes);

// The rest take valid UTF-8.

[[nodiscard]] bool is_white_space(std::int32_t code);
/// Whether `\w` matches it.
[[nodiscard]] bool is_word_character(std::int32_t code);

/// Takes the last character off a text that is not empty, and gives its code point.
std::int32_t take_last_character(std::string_view& text);
[[nodiscard]] std::string_view without_leading_space(std::string_view text);
[[nodiscard]] std::string_view without_trailing_space(std::string_view text);

/// NFD, or with the options NFKD, NFC and NFKC.
struct NormalForm {
  bool compatibility = false;
  bool composed = false;
};
[[nodiscard]] std::string in_normal_form(std::string_view text, NormalForm form);

}  // namespace example::tokenization
