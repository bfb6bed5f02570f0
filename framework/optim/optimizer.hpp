#pragma once

#include <cstdint>
#include <vector>

#include "framework/autograd/variable.hpp"

namespace ember::detail {
struct UpdateRule;
}

namespace ember::optim {

/// What all optimizers share. Each takes dense and sparse gradients, with the same result, in one
/// pass per parameter.
class Optimizer {
 public:
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;
  virtual ~Optimizer() = default;

  /// Moves each parameter that has a gradient.
  void step();
  /// Clears every parameter's gradient.
  void zero_grad();

  [[nodiscard]] double lr() const { return lr_; }
  void set_lr(double lr);

 protected:
  /// The parameters must be dense float leaves. One that is listed twice is stepped once.
  Optimizer(const char* name, const Variables& parameters, double lr);

  /// Refuses an option that is not at least 0 and below `limit`.
  void check_option(const char* option, double value, double limit = __builtin_inf()) const;

  /// The arithmetic of a parameter's `step`th step, counted from 1.
  [[nodiscard]] virtual detail::UpdateRule rule(std::int64_t step) const = 0;
  /// What a parameter's state is filled with before its first step.
  [[nodiscard]] virtual double initial_state() const { return 0; }

 private:
  struct Slot {
    Variable parameter;
    std::vector<detail::Tensor> states;
    std::int64_t steps = 0;
  };

  void update(Slot& slot, const Variable& gradient) const;

  const char* name_;
  double lr_ = 0;
  std::vector<Slot> slots_;
};

}  // namespace ember::optim
