#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace example::wordnet {

/// Where Debian's wordnet-base puts the data files.
inline constexpr const char* default_folder = "/usr/share/wordnet";

/// The number of lexicographer files, which are WordNet's broadest categories.
inline constexpr std::int64_t category_count = 45;

struct Definition {
  std::string text;
  std::int64_t category;
};

/// Every definition in WordNet 3.0's four data files. If one is missing, the error says how to get
/// it.
[[nodiscard]] std::vector<Definition> read(const std::string& folder);

/// Such as "noun.animal".
[[nodiscard]] std::string category_name(std::int64_t category);

}  // namespace example::wordnet
