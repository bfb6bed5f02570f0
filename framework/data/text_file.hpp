#pragma once

#include <string>

namespace ember::data {

/// The options of `read_text`.
struct TextOptions {
  /// A name that `iconv --list` knows, such as "Shift_JIS". Without it, UTF-8, UTF-16, UTF-32 and
  /// Windows-1252 are told apart, and what looks like none of them is refused.
  std::string encoding = {};
};

/// A text file, gzipped or not, as UTF-8 without byte-order marks, and with "\n" for each line end.
[[nodiscard]] std::string read_text(const std::string& path, const TextOptions& options = {});

}  // namespace ember::data
