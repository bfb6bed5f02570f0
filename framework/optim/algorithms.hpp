#pragma once

#include "framework/optim/grouped.hpp"

namespace ember::optim {

/// Stochastic gradient descent. Without momentum, and with lazy weight decay or none, a sparse step
/// costs only what its gradient stores.
class SGD : public GroupedOptimizer<SGDOptions, SGDGroupOptions> {
 public:
  explicit SGD(const Variables& parameters, const Options& options = {})
      : SGD(Groups{Group{parameters}}, options) {}
  explicit SGD(const Groups& groups, const Options& options = {})
      : GroupedOptimizer("SGD", groups, options) {}

 private:
  [[nodiscard]] detail::UpdateRule rule(std::size_t group, std::int64_t step) const override;
};

/// Divides each element's step by the root of its summed squared gradients. With lazy weight decay
/// or none, a sparse step costs only what its gradient stores.
class Adagrad : public GroupedOptimizer<AdagradOptions, AdagradGroupOptions> {
 public:
  explicit Adagrad(const Variables& parameters, const Options& options = {})
      : Adagrad(Groups{Group{parameters}}, options) {}
  explicit Adagrad(const Groups& groups, const Options& options = {})
      : GroupedOptimizer("Adagrad", groups, options) {}

 private:
  [[nodiscard]] detail::UpdateRule rule(std::size_t group, std::int64_t step) const override;
  [[nodiscard]] double initial_state(std::size_t group) const override {
    return options(group).initial_accumulator_value;
  }
};

/// Adagrad with one sum for each slice along the first dimension, which grows by the slice's mean
/// squared gradient. A table's state is one number a row.
class RowwiseAdagrad : public GroupedOptimizer<AdagradOptions, AdagradGroupOptions> {
 public:
  explicit RowwiseAdagrad(const Variables& parameters, const Options& options = {})
      : RowwiseAdagrad(Groups{Group{parameters}}, options) {}
  explicit RowwiseAdagrad(const Groups& groups, const Options& options = {})
      : GroupedOptimizer("RowwiseAdagrad", groups, options) {}

 private:
  [[nodiscard]] detail::UpdateRule rule(std::size_t group, std::int64_t step) const override;
  [[nodiscard]] double initial_state(std::size_t group) const override {
    return options(group).initial_accumulator_value;
  }
};

/// Divides each element's step by the root of the running mean square of its gradient.
class RMSprop : public GroupedOptimizer<RMSpropOptions, RMSpropGroupOptions> {
 public:
  explicit RMSprop(const Variables& parameters, const Options& options = {})
      : RMSprop(Groups{Group{parameters}}, options) {}
  explicit RMSprop(const Groups& groups, const Options& options = {})
      : GroupedOptimizer("RMSprop", groups, options) {}

 private:
  [[nodiscard]] detail::UpdateRule rule(std::size_t group, std::int64_t step) const override;
};

/// Steps by the running mean of the gradient over the root of its running mean square.
class Adam : public GroupedOptimizer<AdamOptions, AdamGroupOptions> {
 public:
  explicit Adam(const Variables& parameters, const Options& options = {})
      : Adam(Groups{Group{parameters}}, options) {}
  explicit Adam(const Groups& groups, const Options& options = {})
      : GroupedOptimizer("Adam", groups, options) {}

 private:
  [[nodiscard]] detail::UpdateRule rule(std::size_t group, std::int64_t step) const override;
};

/// Adam with decoupled weight decay: each step first scales the parameter by `1 - lr *
/// weight_decay`.
class AdamW : public GroupedOptimizer<AdamWOptions, AdamWGroupOptions> {
 public:
  explicit AdamW(const Variables& parameters, const Options& options = {})
      : AdamW(Groups{Group{parameters}}, options) {}
  explicit AdamW(const Groups& groups, const Options& options = {})
      : GroupedOptimizer("AdamW", groups, options) {}

 private:
  [[nodiscard]] detail::UpdateRule rule(std::size_t group, std::int64_t step) const override;
};

/// A lazy Adam: it moves the values and moments of only those entries that the gradient stores, and
/// costs no more. A dense gradient stores every entry.
class SparseAdam : public GroupedOptimizer<SparseAdamOptions, SparseAdamGroupOptions> {
 public:
  explicit SparseAdam(const Variables& parameters, const Options& options = {})
      : SparseAdam(Groups{Group{parameters}}, options) {}
  explicit SparseAdam(const Groups& groups, const Options& options = {})
      : GroupedOptimizer("SparseAdam", groups, options) {}

 private:
  [[nodiscard]] detail::UpdateRule rule(std::size_t group, std::int64_t step) const override;
  [[nodiscard]] bool is_lazy() const override { return true; }
};

}  // namespace ember::optim
