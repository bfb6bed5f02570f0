#pragma once

// Each optimizer's options are listed once, as (type, name, default), and make two structs.
// `XOptions` has every field with its default. `XGroupOptions` has each as an optional: a field
// that a group of parameters leaves unset is the optimizer's.

#include <optional>
#include <type_traits>
#include <utility>

namespace ember::optim {

/// A group's betas: unset, or written as `{0.9, 0.99}`.
struct OptionalBetas : std::optional<std::pair<double, double>> {
  using optional::optional;
  constexpr OptionalBetas(double first, double second) : optional(std::pair(first, second)) {}
};

}  // namespace ember::optim

namespace ember::detail {

using Betas = std::pair<double, double>;

template <class T>
using GroupOption =
    std::conditional_t<std::is_same_v<T, Betas>, optim::OptionalBetas, std::optional<T>>;

}  // namespace ember::detail

namespace ember::optim {

// clang-format off
#define EMBER_DEFAULTED(Type, name, ...) Type name = {__VA_ARGS__};
#define EMBER_OPTIONAL(Type, name, ...) detail::GroupOption<Type> name = {};

// `lazy_decay` makes `weight_decay` decoupled, and applies it only to what the gradient stores.
#define EMBER_FIELDS(FIELD)      \
  FIELD(double, lr, 1e-3)        \
  FIELD(double, momentum, 0)     \
  FIELD(double, dampening, 0)    \
  FIELD(double, weight_decay, 0) \
  FIELD(bool, nesterov, false)   \
  FIELD(bool, maximize, false)   \
  FIELD(bool, lazy_decay, false)
struct SGDOptions { EMBER_FIELDS(EMBER_DEFAULTED) };
struct SGDGroupOptions { EMBER_FIELDS(EMBER_OPTIONAL) };
#undef EMBER_FIELDS

// Of `Adagrad` and `RowwiseAdagrad`. `lazy_decay` is as for `SGD`.
#define EMBER_FIELDS(FIELD)                   \
  FIELD(double, lr, 1e-2)                     \
  FIELD(double, lr_decay, 0)                  \
  FIELD(double, weight_decay, 0)              \
  FIELD(double, initial_accumulator_value, 0) \
  FIELD(double, eps, 1e-10)                   \
  FIELD(bool, maximize, false)                \
  FIELD(bool, lazy_decay, false)
struct AdagradOptions { EMBER_FIELDS(EMBER_DEFAULTED) };
struct AdagradGroupOptions { EMBER_FIELDS(EMBER_OPTIONAL) };
#undef EMBER_FIELDS

// `centered` divides by the gradient's standard deviation.
#define EMBER_FIELDS(FIELD)      \
  FIELD(double, lr, 1e-2)        \
  FIELD(double, alpha, 0.99)     \
  FIELD(double, eps, 1e-8)       \
  FIELD(double, weight_decay, 0) \
  FIELD(double, momentum, 0)     \
  FIELD(bool, centered, false)   \
  FIELD(bool, maximize, false)
struct RMSpropOptions { EMBER_FIELDS(EMBER_DEFAULTED) };
struct RMSpropGroupOptions { EMBER_FIELDS(EMBER_OPTIONAL) };
#undef EMBER_FIELDS

// The options of `Adam` and `AdamW` differ only in the default of `weight_decay`.
#define EMBER_FIELDS(FIELD, default_decay)   \
  FIELD(double, lr, 1e-3)                    \
  FIELD(detail::Betas, betas, 0.9, 0.999)    \
  FIELD(double, eps, 1e-8)                   \
  FIELD(double, weight_decay, default_decay) \
  FIELD(bool, amsgrad, false)                \
  FIELD(bool, maximize, false)
struct AdamOptions { EMBER_FIELDS(EMBER_DEFAULTED, 0) };
struct AdamGroupOptions { EMBER_FIELDS(EMBER_OPTIONAL, ) };
struct AdamWOptions { EMBER_FIELDS(EMBER_DEFAULTED, 1e-2) };
struct AdamWGroupOptions { EMBER_FIELDS(EMBER_OPTIONAL, ) };
#undef EMBER_FIELDS

// `weight_decay` is decoupled, and applies only to what the gradient stores.
#define EMBER_FIELDS(FIELD)               \
  FIELD(double, lr, 1e-3)                 \
  FIELD(detail::Betas, betas, 0.9, 0.999) \
  FIELD(double, eps, 1e-8)                \
  FIELD(double, weight_decay, 0)          \
  FIELD(bool, maximize, false)
struct SparseAdamOptions { EMBER_FIELDS(EMBER_DEFAULTED) };
struct SparseAdamGroupOptions { EMBER_FIELDS(EMBER_OPTIONAL) };
#undef EMBER_FIELDS

#undef EMBER_DEFAULTED
#undef EMBER_OPTIONAL
// clang-format on

}  // namespace ember::optim
