#pragma once

// What the readers of tables say names the file.

#include <cstdint>
#include <new>
#include <string>

#include "framework/core/fail.hpp"

namespace ember::detail {

/// Once for each file and `kind`.
inline void warn_of_line(const char* kind, const std::string& source, std::int64_t line,
                         const std::string& doubt) {
  warn_once(fmt::format("table {}: {}", kind, source),
            fmt::format("{}, line {}: {}", source, line, doubt));
}

inline std::string name_of_delimiter(char delimiter) {
  return delimiter == '\t' ? "a tab" : fmt::format("'{}'", delimiter);
}

/// Runs `work`, and makes an Error of running out of memory.
template <class Work>
auto within_memory(const std::string& source, const Work& work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    fail("{}: out of memory while reading it", source);
  }
}

}  // namespace ember::detail
