#pragma once

// Each optimizer has two structs with the same fields: its options, and what a group of parameters
// sets differently. A field that a group leaves unset is the optimizer's.

#include <optional>
#include <utility>

namespace ember::optim {

/// A group's betas: unset, or written as `{0.9, 0.99}`.
struct OptionalBetas : std::optional<std::pair<double, double>> {
  using optional::optional;
  constexpr OptionalBetas(double first, double second) : optional(std::pair(first, second)) {}
};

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

/// What a group of `SGD` sets differently.
struct SGDGroupOptions {
  std::optional<double> lr = {};
  std::optional<double> momentum = {};
  std::optional<double> dampening = {};
  std::optional<double> weight_decay = {};
  std::optional<bool> nesterov = {};
  std::optional<bool> maximize = {};
  std::optional<bool> lazy_decay = {};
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

/// What a group of `Adagrad` and `RowwiseAdagrad` sets differently.
struct AdagradGroupOptions {
  std::optional<double> lr = {};
  std::optional<double> lr_decay = {};
  std::optional<double> weight_decay = {};
  std::optional<double> initial_accumulator_value = {};
  std::optional<double> eps = {};
  std::optional<bool> maximize = {};
  std::optional<bool> lazy_decay = {};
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

/// What a group of `RMSprop` sets differently.
struct RMSpropGroupOptions {
  std::optional<double> lr = {};
  std::optional<double> alpha = {};
  std::optional<double> eps = {};
  std::optional<double> weight_decay = {};
  std::optional<double> momentum = {};
  std::optional<bool> centered = {};
  std::optional<bool> maximize = {};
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

/// What a group of `Adam` sets differently.
struct AdamGroupOptions {
  std::optional<double> lr = {};
  OptionalBetas betas = {};
  std::optional<double> eps = {};
  std::optional<double> weight_decay = {};
  std::optional<bool> amsgrad = {};
  std::optional<bool> maximize = {};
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

/// What a group of `AdamW` sets differently.
struct AdamWGroupOptions {
  std::optional<double> lr = {};
  OptionalBetas betas = {};
  std::optional<double> eps = {};
  std::optional<double> weight_decay = {};
  std::optional<bool> amsgrad = {};
  std::optional<bool> maximize = {};
};

/// The options of `SparseAdam`.
struct SparseAdamOptions {
  double lr = 1e-3;
  std::pair<double, double> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;  ///< decoupled, and only of what the gradient stores
  bool maximize = false;
};

/// What a group of `SparseAdam` sets differently.
struct SparseAdamGroupOptions {
  std::optional<double> lr = {};
  OptionalBetas betas = {};
  std::optional<double> eps = {};
  std::optional<double> weight_decay = {};
  std::optional<bool> maximize = {};
};

}  // namespace ember::optim
