#pragma once

// Optimizers as a user would write them.

#include "tests/support/checks.hpp"

namespace ember::test {

class Lion : public optim::CustomOptimizer {
 public:
  explicit Lion(const Groups& groups, const Options& options = {})
      : CustomOptimizer("Lion", groups, options,
                        {{"lr", 1e-4}, {"beta1", 0.9}, {"beta2", 0.99}, {"weight_decay", 0}}) {}

 private:
  void update(const Variable& p, const Variable& g, Step& step) const override {
    const Variable m = step.state("exp_avg");
    p *= 1 - step["lr"] * step["weight_decay"];
    p -= step["lr"] * sign(lerp(g, m, step["beta1"]));
    m.copy_(lerp(g, m, step["beta2"]));
  }
};

/// `AdamW`, or if it is lazy `SparseAdam`.
class HandmadeAdam : public optim::CustomOptimizer {
 public:
  explicit HandmadeAdam(const Groups& groups, const Options& options = {})
      : CustomOptimizer("HandmadeAdam", groups, options,
                        {{"lr", 1e-3}, {"beta1", 0.9}, {"beta2", 0.999}, {"weight_decay", 0}}) {}

 private:
  void update(const Variable& p, const Variable& g, Step& step) const override {
    const Variable m = step.state("exp_avg");
    const Variable v = step.state("exp_avg_sq");
    m.copy_(lerp(g, m, step["beta1"]));
    v.copy_(lerp(square(g), v, step["beta2"]));
    if (step.constant("weight_decay") != 0) p *= 1 - step["lr"] * step["weight_decay"];
    const Variable count = step.count();
    const Variable correction = sqrt(1 - pow(step["beta2"], count));
    const Variable root =
        step.constant("lazy") != 0 ? (sqrt(v) + 1e-8) / correction : sqrt(v) / correction + 1e-8;
    p -= step["lr"] / (1 - pow(step["beta1"], count)) * m / root;
  }
};

/// Takes its step from a function.
class ScriptedOptimizer : public optim::CustomOptimizer {
 public:
  using Script = void (*)(const Variable& p, const Variable& g, Step& step);

  ScriptedOptimizer(const Groups& groups, Script script, const Options& defaults = {{"lr", 1}})
      : CustomOptimizer("Scripted", groups, {}, defaults), script_(script) {}

 private:
  void update(const Variable& p, const Variable& g, Step& step) const override {
    script_(p, g, step);
  }

  Script script_;
};

}  // namespace ember::test
