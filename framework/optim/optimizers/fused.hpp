#pragma once

#include "framework/optim/optimizer.hpp"

namespace ember::detail {

struct DeferredGradient;
struct UpdateRule;
struct UpdateTensors;

/// An optimizer whose step is one kernel's pass over each parameter.
class FusedOptimizer : public optim::Optimizer {
 protected:
  using Optimizer::Optimizer;

 private:
  /// The arithmetic of the `step`th step of a parameter in a group, counted from 1.
  [[nodiscard]] virtual UpdateRule rule(std::size_t group, std::int64_t step) const = 0;
  /// The same for a slot's next step. A capture does not see the options that it reads.
  [[nodiscard]] UpdateRule next_rule(const Slot& slot) const;
  /// What a parameter's state is filled with before its first step.
  [[nodiscard]] virtual double initial_state(std::size_t /*group*/) const { return 0; }
  /// Whether it skips what a sparse gradient does not store, even where a zero would move it.
  [[nodiscard]] virtual bool is_lazy() const { return false; }

  void take_step() final;
  [[nodiscard]] Slot planned_slot(std::size_t index, std::int64_t steps, StateDict saved,
                                  LoadPlan& plan) const final;

  void prepare_states(Slot& slot);
  [[nodiscard]] UpdateTensors tensors_of(const Slot& slot, const UpdateRule& step) const;
  /// It takes `unbuilt` where that is not null.
  void update(Slot& slot, const Variable& gradient, const DeferredGradient* unbuilt);
  /// Has a capture repeat the coming step of this slot, with the rule of each later time.
  void log_step(const Slot& slot, const UpdateRule& step);
  static void count_step(Slot& slot, const UpdateRule& step);
};

}  // namespace ember::detail
