#pragma once

#include <ember.hpp>

#include <cstdlib>

namespace ember::test {

/// The rank's GPU if EMBER_TEST_GPU is set, or else the CPU.
inline Device device_for(const distributed::ProcessGroup& group) {
  return std::getenv("EMBER_TEST_GPU") != nullptr ? group.gpu() : Device::cpu();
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
