#include "text.hpp"

#include <cctype>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "framework/core/error.hpp"

namespace example {
namespace {

/// The bytes of a no-break space, a byte-order mark or general punctuation at the start, else 0.
std::size_t typography_at(std::string_view text) {
  if (text.starts_with("\xC2\xA0")) return 2;
  return text.starts_with("\xEF\xBB\xBF") || text.starts_with("\xE2\x80") ? 3 : 0;
}

}  // namespace

std::vector<std::string> read_lines(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw ember::Error("cannot open " + path);
  if (std::filesystem::is_directory(path)) throw ember::Error(path + " is a folder, not a file");
  const std::string text(std::istreambuf_iterator<char>(file), {});
  if (text.find('\0') != std::string::npos) {
    throw ember::Error(
        path + " is not UTF-8 text. If it is UTF-16, convert it with `iconv -f UTF-16 -t UTF-8`.");
  }

  std::vector<std::string> lines(1);
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (const std::size_t bytes = typography_at(std::string_view(text).substr(i)); bytes > 0) {
      lines.back() += ' ';
      i += bytes - 1;
    } else if (text[i] == '\n' || text[i] == '\r') {
      if (!lines.back().empty()) lines.emplace_back();
    } else {
      lines.back() += text[i];
    }
  }
  if (lines.back().empty()) lines.pop_back();
  return lines;
}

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
