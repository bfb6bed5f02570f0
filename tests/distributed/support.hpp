#pragma once

#include <ember.hpp>

#include <cstdlib>
#include <string_view>

namespace ember::test {

/// The CPU, unless EMBER_TEST_GPU asks for the rank's "own" GPU or one that is "shared".
inline Device device_for(const distributed::ProcessGroup& group) {
  const char* gpu = std::getenv("EMBER_TEST_GPU");
  if (gpu == nullptr) return Device::cpu();
  return std::string_view(gpu) == "own" ? group.gpu() : Device::cuda();
}

/// Random float64 numbers that any rank can draw again from the seed.
inline Variable drawn(std::uint64_t seed, const Shape& shape) {
  Generator generator(seed);
  return randn(shape, {.generator = &generator, .dtype = DType::float64});
}

/// Whether every rank holds this, bit for bit, in the same layout.
inline bool is_same_everywhere(const Variable& x, distributed::ProcessGroup& group) {
  const auto numbers = [](const Variable& y) { return to_dense(y.detach()).to_vector<double>(); };
  bool same = true;
  for (const Variable& other : group.all_gather(x.detach())) {
    same = same && other.sparse_dim() == x.sparse_dim() && numbers(other) == numbers(x) &&
           (!x.is_sparse() || numbers(indices(other)) == numbers(indices(x)));
  }
  return same;
}

inline double distance(const Variable& a, const Variable& b) {
  const auto plain = [](const Variable& x) { return to_dense(x.detach()).to(Device::cpu()); };
  return max(abs(plain(a) - plain(b))).item<double>();
}

}  // namespace ember::test
