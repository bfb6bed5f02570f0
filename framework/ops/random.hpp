#pragma once

// Random Variables. One seed gives the same numbers for any number of threads.

#include <cstdint>
#include <optional>

#include "framework/core/random.hpp"
#include "framework/ops/creation.hpp"

namespace ember {

struct RandomOptions {
  Generator* generator = nullptr;  ///< null for the default generator
  std::optional<DType> dtype = {};
  std::optional<Device> device = {};
  bool requires_grad = false;
};

/// Uniform in [0, 1).
[[nodiscard]] Variable rand(const Shape& shape, const RandomOptions& options = {});
/// Standard normal.
[[nodiscard]] Variable randn(const Shape& shape, const RandomOptions& options = {});
/// Uniform integers in [low, high); int64 by default.
[[nodiscard]] Variable randint(std::int64_t low, std::int64_t high, const Shape& shape,
                               const RandomOptions& options = {});
/// The int64 numbers 0 to `count - 1` in random order.
[[nodiscard]] Variable randperm(std::int64_t count, const RandomOptions& options = {});

/// With the shape of `x`, and by default its dtype and device.
[[nodiscard]] Variable rand_like(const Variable& x, const RandomOptions& options = {});
[[nodiscard]] Variable randn_like(const Variable& x, const RandomOptions& options = {});

}  // namespace ember
