#include "framework/optim/grouped.hpp"

#include <concepts>
#include <string>

#include "framework/core/capture/listener.hpp"
#include "framework/core/fail.hpp"
#include "framework/io/parts.hpp"

namespace ember::optim {

using detail::Betas;
using detail::check_option;

namespace {

/// Calls `visit(name, field...)` for every option that these structs have.
template <class Visit, class... Structs>
void for_each_option(const Visit& visit, Structs&... structs) {
#define EMBER_OPTION(name) \
  if constexpr ((requires { structs.name; } && ...)) visit(#name, structs.name...)
  EMBER_OPTION(lr);
  EMBER_OPTION(lr_decay);
  EMBER_OPTION(alpha);
  EMBER_OPTION(betas);
  EMBER_OPTION(momentum);
  EMBER_OPTION(dampening);
  EMBER_OPTION(eps);
  EMBER_OPTION(weight_decay);
  EMBER_OPTION(initial_accumulator_value);
  EMBER_OPTION(nesterov);
  EMBER_OPTION(centered);
  EMBER_OPTION(amsgrad);
  EMBER_OPTION(maximize);
  EMBER_OPTION(lazy_decay);
#undef EMBER_OPTION
}

template <class Options>
Options checked(const char* optimizer, const Options& options) {
  if constexpr (requires { options.alpha; }) check_option(optimizer, "alpha", options.alpha, 1);
  for_each_option(
      [&]<class T>(const char* name, const T& value) {
        if constexpr (std::same_as<T, double>) check_option(optimizer, name, value);
        if constexpr (std::same_as<T, Betas>) {
          check_option(optimizer, "the first beta", value.first, 1);
          check_option(optimizer, "the second beta", value.second, 1);
        }
      },
      options);
  if constexpr (requires { options.nesterov; }) {
    if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
      fail("{}: nesterov needs momentum and no dampening, but they are {} and {}", optimizer,
           options.momentum, options.dampening);
    }
  }
  return options;
}

template <class Options, class Changes>
Options changed(Options options, const Changes& changes) {
  for_each_option(
      [](const char*, auto& value, const auto& change) { value = change.value_or(value); }, options,
      changes);
  return options;
}

template <class Options>
std::optional<double> momentum_of([[maybe_unused]] const Options& options) {
  if constexpr (requires { options.betas; }) return options.betas.first;
  if constexpr (requires { options.momentum; }) return options.momentum;
  return std::nullopt;
}

/// A group's options as a part of a state.
template <class Options>
struct Saved {
  Options options;

  [[nodiscard]] StateDict state_dict() const { return io::pack(parts(options)); }
  void load_state_dict(const StateDict& state) { io::unpack(parts(options), state); }

  static io::Parts parts(auto& fields) {
    io::Parts list;
    for_each_option(
        [&](const char* name, auto& value) {
          if constexpr (requires { value.first; }) {
            list.emplace_back("beta1", value.first);
            list.emplace_back("beta2", value.second);
          } else {
            list.emplace_back(name, value);
          }
        },
        fields);
    return list;
  }
};

}  // namespace

template <class All, class Some>
GroupedOptimizer<All, Some>::GroupedOptimizer(const char* name, const Groups& groups,
                                              const Options& defaults)
    : FusedOptimizer(name), defaults_(checked(name, defaults)) {
  for (const Group& group : groups) add_param_group(group.params, group.options);
  check_has_parameters();
}

template <class All, class Some>
void GroupedOptimizer<All, Some>::add_param_group(const Variables& params,
                                                  const GroupOptions& differences) {
  const Options own = checked(name(), changed(defaults_, differences));
  add_group(params);
  options_.push_back(std::make_unique<Options>(own));
}

template <class All, class Some>
const All& GroupedOptimizer<All, Some>::options(std::size_t group) const {
  check_group(group);
  if (detail::capture_listener != nullptr) {
    refuse_capture_after_schedule();
    require_for_capture([group, then = *options_[group]](const Optimizer& self) {
      bool same = true;
      for_each_option([&](const char*, const auto& a, const auto& b) { same = same && a == b; },
                      *static_cast<const GroupedOptimizer&>(self).options_[group], then);
      return same;
    });
  }
  return *options_[group];
}

template <class All, class Some>
void GroupedOptimizer<All, Some>::set_options(const GroupOptions& changes, std::size_t group) {
  refuse_setting_in_capture();
  const Options own = checked(name(), changed(options(group), changes));
  const std::optional<double> momentum = momentum_of(own);
  const bool sets_momentum = momentum != momentum_of(*options_[group]);
  *options_[group] = own;
  if (momentum && sets_momentum) set_momentum(*momentum, group);
  if (changes.lr) set_lr(own.lr, group);
}

template <class All, class Some>
void GroupedOptimizer<All, Some>::adjust(std::size_t group, double lr,
                                         std::optional<double> momentum) {
  refuse_setting_in_capture();
  Options own = options(group);
  own.lr = lr;
  if constexpr (requires { own.betas; }) {
    own.betas.first = momentum.value_or(own.betas.first);
  } else if constexpr (requires { own.momentum; }) {
    own.momentum = momentum.value_or(own.momentum);
  } else if (momentum) {
    refuse_momentum();
  }
  *options_[group] = checked(name(), own);
}

template <class All, class Some>
StateDict GroupedOptimizer<All, Some>::save_options() const {
  io::Parts parts;
  for (const auto& own : options_)
    parts.emplace_back(std::to_string(parts.size()), Saved<Options>{*own});
  return io::pack(parts);
}

template <class All, class Some>
auto GroupedOptimizer<All, Some>::plan_options(const StateDict& state) const -> OptionsLoad {
  std::vector<Saved<Options>> saved(options_.size());
  io::Parts parts;
  for (auto& group : saved) parts.emplace_back(std::to_string(parts.size()), group);
  io::unpack(parts, state);
  std::vector<Options> loaded;
  loaded.reserve(saved.size());
  for (const auto& group : saved) loaded.push_back(checked(name(), group.options));
  return [loaded = std::move(loaded)](Optimizer& optimizer, bool only_rates) {
    auto& self = static_cast<GroupedOptimizer&>(optimizer);
    for (std::size_t group = 0; group < loaded.size(); ++group) {
      if (only_rates) {
        self.adjust(group, loaded[group].lr, momentum_of(loaded[group]));
      } else {
        *self.options_[group] = loaded[group];
      }
    }
  };
}

template class GroupedOptimizer<SGDOptions, SGDGroupOptions>;
template class GroupedOptimizer<AdagradOptions, AdagradGroupOptions>;
template class GroupedOptimizer<RMSpropOptions, RMSpropGroupOptions>;
template class GroupedOptimizer<AdamOptions, AdamGroupOptions>;
template class GroupedOptimizer<AdamWOptions, AdamWGroupOptions>;
template class GroupedOptimizer<SparseAdamOptions, SparseAdamGroupOptions>;

}  // namespace ember::optim
