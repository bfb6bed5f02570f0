#pragma once

// Layers that only hold the options of a function.

#include <cstdint>
#include <utility>

#include "framework/nn/module.hpp"
#include "framework/ops/dropout.hpp"
#include "framework/ops/interpolate.hpp"
#include "framework/ops/views.hpp"

namespace ember::nn {

/// Returns its input, in the place of a layer that is left out.
struct Identity : detail::HookedLayer {
  [[nodiscard]] Variable operator()(Variable x) const {
    if (!has_hooks()) return x;
    return with_hooks([&](const Variable& in) { return in; }, x);
  }
};

/// `dropout` in training, and nothing after `eval()`.
class Dropout : public detail::HookedLayer {
 public:
  explicit Dropout(double p = 0.5) : p_(p) {}
  [[nodiscard]] Variable operator()(const Variable& x) const {
    return with_hooks(
        [&](const Variable& in) { return dropout(in, {.p = p_, .training = is_training()}); }, x);
  }

 private:
  double p_;
};

/// `dropout2d` in training, and nothing after `eval()`.
class Dropout2d : public detail::HookedLayer {
 public:
  explicit Dropout2d(double p = 0.5) : p_(p) {}
  [[nodiscard]] Variable operator()(const Variable& x) const {
    return with_hooks(
        [&](const Variable& in) { return dropout2d(in, {.p = p_, .training = is_training()}); }, x);
  }

 private:
  double p_;
};

/// `flatten`, by default of all but the batch dimension.
class Flatten : public detail::HookedLayer {
 public:
  explicit Flatten(std::int64_t start_dim = 1, std::int64_t end_dim = -1)
      : start_dim_(start_dim), end_dim_(end_dim) {}
  [[nodiscard]] Variable operator()(const Variable& x) const {
    return with_hooks([&](const Variable& in) { return flatten(in, start_dim_, end_dim_); }, x);
  }

 private:
  std::int64_t start_dim_;
  std::int64_t end_dim_;
};

/// `pixel_shuffle`.
class PixelShuffle : public detail::HookedLayer {
 public:
  explicit PixelShuffle(std::int64_t upscale_factor) : factor_(upscale_factor) {}
  [[nodiscard]] Variable operator()(const Variable& x) const {
    return with_hooks([&](const Variable& in) { return pixel_shuffle(in, factor_); }, x);
  }

 private:
  std::int64_t factor_;
};

/// `interpolate`.
class Upsample : public detail::HookedLayer {
 public:
  explicit Upsample(InterpolateOptions options) : options_(std::move(options)) {}
  [[nodiscard]] Variable operator()(const Variable& x) const {
    return with_hooks([&](const Variable& in) { return interpolate(in, options_); }, x);
  }

 private:
  InterpolateOptions options_;
};

}  // namespace ember::nn
