#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "framework/autograd/variable.hpp"
#include "framework/autograd/zero_grad.hpp"
#include "framework/core/memory/movable_target.hpp"
#include "framework/io/state_dict.hpp"

namespace ember::detail {

/// Refuses an optimizer's option that is not at least 0 and below `limit`.
void check_option(const char* optimizer, const char* option, double value,
                  double limit = __builtin_inf());

class FusedOptimizer;
class OptimizerRef;

}  // namespace ember::detail

namespace ember::optim {

/// What all optimizers share. Each takes dense and sparse gradients. A sparse gradient gives what
/// its dense equal would, unless the optimizer is lazy. Derive your own from `CustomOptimizer`.
class Optimizer : private detail::MovableTarget {
 public:
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;
  virtual ~Optimizer() = default;

  /// Moves each parameter that has a gradient.
  void step();
  /// Clears every parameter's gradient.
  void zero_grad(const ZeroGradOptions& options = {});

  /// How many groups of parameters there are. They are numbered in the order in which they were
  /// added.
  [[nodiscard]] std::size_t group_count() const { return initial_lrs_.size(); }
  /// The parameters of a group.
  [[nodiscard]] Variables parameters(std::size_t group = 0) const;

  /// The learning rate of a group.
  [[nodiscard]] virtual double lr(std::size_t group) const = 0;
  [[nodiscard]] double lr() const { return lr(0); }
  /// The learning rate of each group.
  [[nodiscard]] std::vector<double> lrs() const;
  /// Sets the learning rate of every group, or of one.
  void set_lr(double lr);
  void set_lr(double lr, std::size_t group);

  /// The options of each group and the state of each parameter, under keys such as
  /// "param_groups.0.lr" and "state.3.exp_avg". The state shares its elements with the optimizer.
  [[nodiscard]] StateDict state_dict() const;
  /// Copies in the state of an optimizer of the same kind, with the same groups. If it does not
  /// fit, it throws and changes nothing.
  void load_state_dict(const StateDict& state);

 protected:
  explicit Optimizer(const char* name) : name_(name) {}

  [[nodiscard]] const char* name() const { return name_; }
  /// The parameters must be dense float leaves of no other group. One that is listed twice is
  /// stepped once.
  void add_group(const Variables& parameters);
  void check_has_parameters() const;
  void check_group(std::size_t group) const;

 private:
  friend class CustomOptimizer;
  template <class, class>
  friend class GroupedOptimizer;
  friend class LBFGS;
  friend class LRScheduler;
  friend detail::FusedOptimizer;
  friend detail::OptimizerRef;
  friend detail::LoadAccess;

  using OptionsLoad = std::function<void(Optimizer&, bool only_rates)>;

  struct Slot {
    Variable parameter;
    std::size_t group = 0;
    /// Of a fused step: one for each role, undefined until a rule needs it.
    std::vector<detail::Tensor> states;
    std::int64_t steps = 0;  ///< of those that kept state
    /// Of a step that is written in operations.
    std::map<std::string, detail::Tensor, std::less<>> named_states = {};
  };

  /// The changes of the rates since a schedule was made that has yet to step. If that schedule is
  /// loaded, its own change is replaced and all are made again, so the order does not matter.
  struct RateLog {
    struct Change {
      std::uint64_t schedule;  ///< that may still replace it, or 0
      std::function<void(Optimizer&)> apply;
    };
    /// The first one restores the rates that the others started from.
    std::vector<Change> changes;
    std::uint64_t times_given = 0;  ///< by loading, or by hand under a schedule

    void add(std::function<void(Optimizer&)> apply);
  };

  virtual void take_step() = 0;
  /// The slot with the `saved` states, which `plan` copies. Its count is `steps`.
  [[nodiscard]] virtual Slot planned_slot(std::size_t index, std::int64_t steps, StateDict saved,
                                          detail::LoadPlan& plan) const = 0;

  /// Sets a group's rate, and its momentum or first beta if one is given.
  virtual void adjust(std::size_t group, double lr, std::optional<double> momentum) = 0;
  [[nodiscard]] virtual StateDict save_options() const = 0;
  /// Checks saved options. The result loads them, or only the rates and momenta.
  [[nodiscard]] virtual OptionsLoad plan_options(const StateDict& state) const = 0;

  static constexpr bool loads_tensors = true;
  [[nodiscard]] detail::LoadPlan plan_load(const StateDict& state,
                                           const detail::TensorSource& source);

  /// Sets the momentum or first beta of a group.
  void set_momentum(double momentum, std::size_t group);
  /// Makes a capture hold only while this optimizer has its groups and states, and `condition`.
  void require_for_capture(std::function<bool(const Optimizer&)> condition = {}) const;
  /// A condition holds at the start of a call, so it cannot cover what a schedule has set since.
  static void refuse_capture_after_schedule();
  static void refuse_setting_in_capture();
  [[noreturn]] void refuse_momentum() const;
  /// Ends the programs that were captured with the slots or states as they were.
  void revise();
  void warn_if_replaced(const Slot& slot) const;
  /// Where a state is loaded: in its `old` place, unless an earlier `state_dict` shares that.
  [[nodiscard]] static detail::Tensor place_to_load(const detail::Tensor& old, const Shape& shape,
                                                    DType dtype, Device device);
  /// To be saved where states may have any shape, and so cannot show which parameters they are for.
  [[nodiscard]] std::vector<std::string> parameter_shapes() const;
  void check_parameter_shapes(const std::vector<std::string>& saved) const;
  [[nodiscard]] std::vector<std::int64_t> group_sizes() const;

  const char* name_;
  std::vector<Slot> slots_;  ///< in the order of their groups
  std::unordered_map<const detail::State*, std::size_t> group_of_;
  /// For each group, the rate that its first schedule found.
  std::vector<std::optional<double>> initial_lrs_;
  RateLog log_;
  std::uint64_t revision_ = 0;  ///< of the slots and their states; no other optimizer has it
};

}  // namespace ember::optim

namespace ember::detail {

/// Refers to an optimizer, wherever it is moved. It throws once that is destroyed.
class OptimizerRef {
 public:
  explicit OptimizerRef(optim::Optimizer& optimizer) : handle_(optimizer.handle()) {}
  optim::Optimizer& operator*() const;
  optim::Optimizer* operator->() const { return &**this; }

 private:
  MovableTarget::Handle handle_;
};

}  // namespace ember::detail
