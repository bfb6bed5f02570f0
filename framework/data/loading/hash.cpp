#include "framework/data/hash.hpp"

#define XXH_INLINE_ALL  // so that there is nothing to link
#include <xxhash.h>

#include <array>
#include <charconv>
#include <cmath>

#include "framework/core/fail.hpp"

namespace ember::data {
namespace {

template <class Float>
std::int64_t hash_id_of_float(Float number, std::int64_t buckets) {
  if (std::isnan(number)) fail("hash_id: expected a number, but got NaN");
  std::array<char, 400> text;  // the smallest double has 324 decimals
  const Float unsigned_zero = number == 0 ? 0 : number;
  const auto written = std::to_chars(text.data(), text.data() + text.size(), unsigned_zero,
                                     std::chars_format::fixed);
  return hash_id(std::string_view(text.data(), written.ptr), buckets);
}

}  // namespace

std::int64_t hash_id(std::string_view text, std::int64_t buckets) {
  if (buckets < 1) fail("hash_id: expected 1 or more buckets, but got {}", buckets);
  return static_cast<std::int64_t>(XXH3_64bits(text.data(), text.size()) %
                                   static_cast<std::uint64_t>(buckets));
}

std::int64_t hash_id(double number, std::int64_t buckets) {
  return hash_id_of_float(number, buckets);
}

std::int64_t hash_id(float number, std::int64_t buckets) {
  return hash_id_of_float(number, buckets);
}

}  // namespace ember::data
