#pragma once

#include <utility>

#include "framework/optim/optimizer.hpp"

namespace ember::optim {

/// The options of `SGD`.
struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  bool maximize = false;
  /// Makes `weight_decay` decoupled, and applies it only to what the gradient stores.
  bool lazy_decay = false;
};

/// Stochastic gradient descent. Without momentum, and with lazy weight decay or none, a sparse step
/// costs only what its gradient stores.
class SGD : public Optimizer {
 public:
  using Options = SGDOptions;
  explicit SGD(const Variables& parameters, const Options& options = {});

 private:
  [[nodiscard]] detail::UpdateRule rule(std::int64_t step) const override;
  Options options_;
};

/// The options of `Adagrad` and `RowwiseAdagrad`.
struct AdagradOptions {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  bool maximize = false;
  /// Makes `weight_decay` decoupled, and applies it only to what the gradient stores.
  bool lazy_decay = false;
};

/// Divides each element's step by the root of its summed squared gradients. With lazy weight decay
/// or none, a sparse step costs only what its gradient stores.
class Adagrad : public Optimizer {
 public:
  using Options = AdagradOptions;
  explicit Adagrad(const Variables& parameters, const Options& options = {});

 private:
  [[nodiscard]] detail::UpdateRule rule(std::int64_t step) const override;
  [[nodiscard]] double initial_state() const override { return options_.initial_accumulator_value; }
  Options options_;
};

/// Adagrad with one sum for each slice along the first dimension, which grows by the slice's mean
/// squared gradient. A table's state is one number a row.
class RowwiseAdagrad : public Optimizer {
 public:
  using Options = AdagradOptions;
  explicit RowwiseAdagrad(const Variables& parameters, const Options& options = {});

 private:
  [[nodiscard]] detail::UpdateRule rule(std::int64_t step) const override;
  [[nodiscard]] double initial_state() const override { return options_.initial_accumulator_value; }
  Options options_;
};

/// The options of `RMSprop`.
struct RMSpropOptions {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;  ///< divide by the gradient's standard deviation
  bool maximize = false;
};

/// Divides each element's step by the root of the running mean square of its gradient.
class RMSprop : public Optimizer {
 public:
  using Options = RMSpropOptions;
  explicit RMSprop(const Variables& parameters, const Options& options = {});

 private:
  [[nodiscard]] detail::UpdateRule rule(std::int64_t step) const override;
  Options options_;
};

/// The options of `Adam`.
struct AdamOptions {
  double lr = 1e-3;
  std::pair<double, double> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
  bool maximize = false;
};

/// Steps by the running mean of the gradient over the root of its running mean square.
class Adam : public Optimizer {
 public:
  using Options = AdamOptions;
  explicit Adam(const Variables& parameters, const Options& options = {});

 private:
  [[nodiscard]] detail::UpdateRule rule(std::int64_t step) const override;
  Options options_;
};

/// The options of `AdamW`.
struct AdamWOptions {
  double lr = 1e-3;
  std::pair<double, double> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
  bool amsgrad = false;
  bool maximize = false;
};

/// Adam with decoupled weight decay: each step first scales the parameter by `1 - lr *
/// weight_decay`.
class AdamW : public Optimizer {
 public:
  using Options = AdamWOptions;
  explicit AdamW(const Variables& parameters, const Options& options = {});

 private:
  [[nodiscard]] detail::UpdateRule rule(std::int64_t step) const override;
  Options options_;
};

/// The options of `SparseAdam`.
struct SparseAdamOptions {
  double lr = 1e-3;
  std::pair<double, double> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;  ///< decoupled, and only of what the gradient stores
  bool maximize = false;
};

/// A lazy Adam: it moves the values and moments of only those entries that the gradient stores, and
/// costs no more. A dense gradient stores every entry.
class SparseAdam : public Optimizer {
 public:
  using Options = SparseAdamOptions;
  explicit SparseAdam(const Variables& parameters, const Options& options = {});

 private:
  [[nodiscard]] detail::UpdateRule rule(std::int64_t step) const override;
  [[nodiscard]] bool is_lazy() const override { return true; }
  Options options_;
};

}  // namespace ember::optim
