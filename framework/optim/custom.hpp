#pragma once

#include <cstddef>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "framework/optim/optimizer.hpp"

namespace ember::optim {

/// The base of an optimizer that is written in ordinary operations. It brings groups, schedules,
/// checkpoints and sparse gradients, and its steps replay under `compile`.
///
///     class Lion : public optim::CustomOptimizer {
///      public:
///       explicit Lion(const Groups& groups, const Options& options = {})
///           : CustomOptimizer(
///                 "Lion", groups, options,
///                 {{"lr", 1e-4}, {"beta1", 0.9}, {"beta2", 0.99}, {"weight_decay", 0}}) {}
///
///      private:
///       void update(const Variable& p, const Variable& g, Step& step) const override {
///         const Variable m = step.state("exp_avg");
///         p *= 1 - step["lr"] * step["weight_decay"];
///         p -= step["lr"] * sign(lerp(g, m, step["beta1"]));
///         m.copy_(lerp(g, m, step["beta2"]));
///       }
///     };
///
///     Lion optimizer(model.parameters(), {{"lr", 3e-4}});
class CustomOptimizer : public Optimizer {
 public:
  /// Numbers by name. Schedules set "lr", and cycle "beta1" or else "momentum". Every optimizer has
  /// "lazy": unless it is 0, `update` gets only the entries that a sparse gradient stores.
  using Options = std::map<std::string, double, std::less<>>;

  /// Parameters, and the options in which they differ from the optimizer's.
  struct Group {
    Variables params;
    Options options = {};
  };

  /// Groups, or the parameters of a single one.
  struct Groups {
    Groups(Variables params) : list{Group{std::move(params)}} {}
    Groups(std::initializer_list<Variable> params) : list{Group{params}} {}
    Groups(std::vector<Group> groups) : list(std::move(groups)) {}
    Groups(std::initializer_list<Group> groups) : list(groups) {}

    std::vector<Group> list;
  };

  class Step;

  /// Adds a group, which inherits unset options from those that the constructor was given.
  void add_param_group(const Variables& params, const Options& differences = {});

  /// All the options of a group, as they are now.
  [[nodiscard]] const Options& options(std::size_t group = 0) const;
  /// Changes the options that `changes` names, and keeps the others.
  void set_options(const Options& changes, std::size_t group = 0);

  using Optimizer::lr;
  [[nodiscard]] double lr(std::size_t group) const final;

 protected:
  /// `name` is a literal. `defaults` names every option, "lr" among them, and `options` replaces
  /// some.
  CustomOptimizer(const char* name, const Groups& groups, const Options& options, Options defaults);

 private:
  /// Moves a parameter in place. It runs under `NoGrad`, and both Variables are dense, and float32
  /// or float64.
  virtual void update(const Variable& parameter, const Variable& gradient, Step& step) const = 0;

  struct FedOptions;

  void take_step() final;
  void step_slot(std::size_t index, const Variable& gradient, FedOptions& fed);
  void count_step(std::size_t index);
  [[nodiscard]] double option(std::size_t group, std::string_view key) const;
  /// The same, and a capture holds only while it stays so.
  [[nodiscard]] double constant_option(std::size_t group, std::string_view key) const;
  void assign_options(std::size_t group, const Options& changes);

  [[nodiscard]] Slot planned_slot(std::size_t index, std::int64_t steps, StateDict saved,
                                  detail::LoadPlan& plan) const final;
  void adjust(std::size_t group, double lr, std::optional<double> momentum) final;
  [[nodiscard]] StateDict save_options() const final;
  [[nodiscard]] OptionsLoad plan_options(const StateDict& state) const final;

  Options defaults_;
  std::vector<std::unique_ptr<Options>> options_;  ///< so that references to them last
};

/// What `update` knows of one parameter's step. Options and the count are 0-d float64 Variables,
/// which is how a replay gets their new values. Like numbers, they leave a tensor's dtype alone.
class CustomOptimizer::Step {
 public:
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;

  /// An option of the parameter's group.
  [[nodiscard]] Variable operator[](std::string_view option);
  /// The same as a number, to branch on. `compile` captures again when it changes.
  [[nodiscard]] double constant(std::string_view option) const;

  /// Which of the parameter's steps this is, from 1.
  [[nodiscard]] Variable count();
  /// Whether that is 1.
  [[nodiscard]] bool is_first() const;

  /// A tensor that lasts from step to step, to be written in place. It starts as zeros, and has the
  /// parameter's dtype, device and shape, or the one that is given.
  [[nodiscard]] Variable state(std::string_view name);
  [[nodiscard]] Variable state(std::string_view name, const Shape& shape);

 private:
  friend CustomOptimizer;

  Step(CustomOptimizer& optimizer, std::size_t index, FedOptions& fed)
      : optimizer_(optimizer), index_(index), fed_(fed) {}

  [[nodiscard]] Slot& slot() const { return optimizer_.slots_[index_]; }
  [[nodiscard]] const detail::Tensor& whole_state(std::string_view name, const Shape& shape);

  CustomOptimizer& optimizer_;
  std::size_t index_;
  FedOptions& fed_;
  detail::Ref<detail::Pattern> entries_;                       ///< that a lazy step moves
  std::map<std::string, Variable, std::less<>> entry_states_;  ///< the states' values there
};

}  // namespace ember::optim
