#pragma once

#include <memory>
#include <vector>

#include "framework/optim/optimizers/fused.hpp"
#include "framework/optim/options.hpp"

namespace ember::optim {

/// An optimizer whose parameters come in groups, each with options of its own:
///
///     optim::AdamW optimizer({{body.parameters()}, {head.parameters(), {.lr = 1e-2}}},
///                            {.lr = 1e-4, .weight_decay = 0.1});
template <class AllOptions, class SomeOptions>
class GroupedOptimizer : public detail::FusedOptimizer {
 public:
  using Options = AllOptions;
  using GroupOptions = SomeOptions;

  /// Parameters, and the options in which they differ from the optimizer's.
  struct Group {
    Variables params;
    GroupOptions options = {};
  };
  using Groups = std::vector<Group>;

  /// Adds a group, which inherits unset options from those that the constructor was given.
  void add_param_group(const Variables& params, const GroupOptions& differences = {});

  /// All the options of a group, as they are now.
  [[nodiscard]] const Options& options(std::size_t group = 0) const;
  /// Changes the options that `changes` sets, and keeps the others.
  void set_options(const GroupOptions& changes, std::size_t group = 0);

  using Optimizer::lr;
  [[nodiscard]] double lr(std::size_t group) const final { return options(group).lr; }

 protected:
  GroupedOptimizer(const char* name, const Groups& groups, const Options& defaults);

 private:
  void adjust(std::size_t group, double lr, std::optional<double> momentum) final;
  [[nodiscard]] StateDict save_options() const final;
  [[nodiscard]] OptionsLoad plan_options(const StateDict& state) const final;

  Options defaults_;
  std::vector<std::unique_ptr<Options>> options_;  ///< so that references to them last
};

extern template class GroupedOptimizer<SGDOptions, SGDGroupOptions>;
extern template class GroupedOptimizer<AdagradOptions, AdagradGroupOptions>;
extern template class GroupedOptimizer<RMSpropOptions, RMSpropGroupOptions>;
extern template class GroupedOptimizer<AdamOptions, AdamGroupOptions>;
extern template class GroupedOptimizer<AdamWOptions, AdamWGroupOptions>;
extern template class GroupedOptimizer<SparseAdamOptions, SparseAdamGroupOptions>;

}  // namespace ember::optim
