#pragma once

// The hashing trick: ids for an embedding table, without a vocabulary. They are the same on every
// machine and in every release, since trained tables rely on them.

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>

namespace ember::data {

/// An id in [0, buckets): the text's 64-bit XXH3 hash, modulo `buckets`.
[[nodiscard]] std::int64_t hash_id(std::string_view text, std::int64_t buckets);

/// An integer has the id of its decimal text, so 7 in a program finds the row of "7" in a file.
template <std::integral T>
[[nodiscard]] std::int64_t hash_id(T number, std::int64_t buckets) {
  return hash_id(std::to_string(number), buckets);
}

/// 7.0 has the id of 7, and 0.1 that of its shortest text without an exponent. NaN is an error.
[[nodiscard]] std::int64_t hash_id(double number, std::int64_t buckets);
[[nodiscard]] std::int64_t hash_id(float number, std::int64_t buckets);

}  // namespace ember::data
