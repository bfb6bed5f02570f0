#include "bench/harness/data.hpp"

#include <cmath>

namespace bench {
namespace {

constinit std::uint64_t state = 1;

/// Uniform in [0, 1), from the high bits of a linear congruential generator.
double next_unit() {
  state = state * 6364136223846793005U + 1442695040888963407U;
  return static_cast<double>(state >> 32) * 0x1p-32;
}

template <class T, class Transform>
std::vector<T> draw(std::int64_t count, Transform transform) {
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<T>(transform(next_unit()));
  return values;
}

}  // namespace

void restart_data() { state = 1; }

std::vector<float> uniform_values(std::int64_t count, double low, double high) {
  return draw<float>(count, [&](double unit) { return low + unit * (high - low); });
}

std::vector<std::int64_t> uniform_ids(std::int64_t count, std::int64_t limit) {
  return draw<std::int64_t>(count, [&](double unit) { return unit * static_cast<double>(limit); });
}

std::vector<std::int64_t> skewed_ids(std::int64_t count, std::int64_t rows) {
  return draw<std::int64_t>(count, [&](double unit) {
    const auto rank = static_cast<std::int64_t>(std::pow(static_cast<double>(rows), unit)) - 1;
    return rank * 2654435761 % rows;
  });
}

}  // namespace bench
