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
struct Identity : Module {
  [[nodiscard]] Variable operator()(Variable x) const { return x; }
};

/// `dropout` in training, and nothing after `eval()`.
class Dropout : public Module {
 public:
  explicit Dropout(double p = 0.5) : p_(p) {}
  [[nodiscard]] Variable operator()(const Variable& x) const {
    return dropout(x, {.p = p_, .training = is_training()});
  }

 private:
  double p_;
};

/// `flatten`, by default of all but the batch dimension.
class Flatten : public Module {
 public:
  explicit Flatten(std::int64_t start_dim = 1, std::int64_t end_dim = -1)
      : start_dim_(start_dim), end_dim_(end_dim) {}
  [[nodiscard]] Variable operator()(const Variable& x) const {
    return flatten(x, start_dim_, end_dim_);
  }

 private:
  std::int64_t start_dim_;
  std::int64_t end_dim_;
};

/// `interpolate`.
class Upsample : public Module {
 public:
  explicit Upsample(InterpolateOptions options) : options_(std::move(options)) {}
  [[nodiscard]] Variable operator()(const Variable& x) const { return interpolate(x, options_); }

 private:
  InterpolateOptions options_;
};

}  // namespace ember::nn
