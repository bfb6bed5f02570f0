#pragma once

#include <cstdint>
#include <vector>

#include "framework/autograd/variable.hpp"
#include "framework/autograd/zero_grad.hpp"

namespace ember::detail {

struct UpdateRule;

/// Refuses an optimizer's option that is not at least 0 and below `limit`.
void check_option(const char* optimizer, const char* option, double value,
                  double limit = __builtin_inf());

}  // namespace ember::detail

namespace ember::optim {

/// What all optimizers share. Each takes dense and sparse gradients, in one pass per parameter. A
/// sparse gradient gives what its dense equal would, except with `SparseAdam` and `lazy_decay`.
class Optimizer {
 public:
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;
  virtual ~Optimizer() = default;

  /// Moves each parameter that has a gradient.
  void step();
  /// Clears every parameter's gradient.
  void zero_grad(const ZeroGradOptions& options = {});

  [[nodiscard]] double lr() const { return lr_; }
  void set_lr(double lr);

 protected:
  /// The parameters must be dense float leaves. One that is listed twice is stepped once.
  Optimizer(const char* name, const Variables& parameters, double lr);

  /// The arithmetic of a parameter's `step`th step, counted from 1.
  [[nodiscard]] virtual detail::UpdateRule rule(std::int64_t step) const = 0;
  /// What a parameter's state is filled with before its first step.
  [[nodiscard]] virtual double initial_state() const { return 0; }
  /// Whether it skips what a sparse gradient does not store, even where a zero would move it.
  [[nodiscard]] virtual bool is_lazy() const { return false; }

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
