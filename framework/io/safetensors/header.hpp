#pragma once

// The JSON at the start of a safetensors file.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "framework/io/detail/elements.hpp"
#include "framework/io/safetensors.hpp"

namespace ember::detail {

struct SafetensorsHeader {
  /// The format's own limit.
  static constexpr std::int64_t most_bytes = 100'000'000;

  struct Entry {
    const StoredType* type = nullptr;  ///< null if Ember lacks it
    Shape shape;
    std::int64_t begin = 0;  ///< counted from the end of the header
    std::int64_t end = 0;
    std::string lacking_dtype = {};  ///< its name then
  };

  std::map<std::string, Entry> entries;
  io::Metadata metadata;
};

/// Refuses a header unless each entry is complete, and its offsets fit its shape.
[[nodiscard]] SafetensorsHeader parse_safetensors_header(std::string_view text);
/// Padded, so that the elements after it are aligned.
[[nodiscard]] std::string to_json(const SafetensorsHeader& header);

}  // namespace ember::detail
