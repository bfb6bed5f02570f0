#include "text.hpp"

#include <cctype>

namespace example {

std::vector<std::string> words_of(std::string_view text) {
  std::vector<std::string> words;
  bool within_word = false;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool is_letter = byte >= 0x80 || std::isalnum(byte) != 0;
    if (std::isspace(byte) == 0) {
      if (!is_letter || !within_word) words.emplace_back();
      words.back() += static_cast<char>(std::tolower(byte));
    }
    within_word = is_letter;
  }
  return words;
}

std::uint64_t hash_of(std::string_view bytes) {
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
  return hash;
}

}  // namespace example
