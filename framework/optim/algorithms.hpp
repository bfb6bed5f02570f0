#pragma once

#include <utility>

#include "framework/optim/optimizer.hpp"

namespace ember::optim {

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  bool maximize = false;
};

/// Stochastic gradient descent. Without momentum and weight decay, a sparse step costs only the
/// rows that its gradient stores.
class SGD : public Optimizer {
 public:
  using Options = SGDOptions;
  explicit SGD(const Variables& parameters, const Options& options = {});

 private:
  [[nodiscard]] detail::UpdateRule rule(std::int64_t step) const override;
  Options options_;
};

struct AdagradOptions {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  bool maximize = false;
};

/// Divides each element's step by the root of its summed squared gradients. Without weight decay, a
/// sparse step costs only the rows that its gradient stores.
class Adagrad : public Optimizer {
 public:
  using Options = AdagradOptions;
  explicit Adagrad(const Variables& parameters, const Options& options = {});

 private:
  [[nodiscard]] detail::UpdateRule rule(std::int64_t step) const override;
  [[nodiscard]] double initial_state() const override { return options_.initial_accumulator_value; }
  Options options_;
};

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

}  // namespace ember::optim
