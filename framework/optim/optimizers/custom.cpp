// A custom optimizer's options and saved state. Its step is in custom_step.cpp.

#include "framework/optim/custom.hpp"

#include <cmath>

#include "framework/core/capture/listener.hpp"
#include "framework/core/fail.hpp"
#include "framework/io/checkpoint/plan_copies.hpp"
#include "framework/io/detail/file.hpp"
#include "framework/io/parts.hpp"

namespace ember::optim {

using namespace detail;

namespace {

using NamedOptions = CustomOptimizer::Options;

[[noreturn]] void refuse_option_name(const char* optimizer, std::string_view key,
                                     const NamedOptions& known) {
  std::string names;
  for (const auto& [name, value] : known) names += ", " + name;
  fail("{}: there is no option {}; expected one of {}", optimizer, in_quotes(key),
       names.erase(0, 2));
}

/// The name of the option that schedules cycle, or null.
const char* momentum_name(const NamedOptions& options) {
  if (options.contains("beta1")) return "beta1";
  return options.contains("momentum") ? "momentum" : nullptr;
}

NamedOptions with_changes(const char* optimizer, NamedOptions options,
                          const NamedOptions& changes) {
  for (const auto& [key, value] : changes) {
    if (!options.contains(key)) refuse_option_name(optimizer, key, options);
    options[key] = value;
  }
  for (const auto& [key, value] : options) {
    if (std::isnan(value)) fail("{}: {} must be a number, but is NaN", optimizer, key);
  }
  check_option(optimizer, "lr", options.at("lr"));
  return options;
}

NamedOptions completed_defaults(const char* optimizer, NamedOptions defaults) {
  if (!defaults.contains("lr")) fail("{}: the defaults must include \"lr\"", optimizer);
  for (const auto& [key, value] : defaults) {
    if (key.empty() || key.find('.') != std::string::npos)
      fail("{}: the name {} of an option is empty or has a dot", optimizer, in_quotes(key));
  }
  defaults.try_emplace("lazy", 0);
  return defaults;
}

io::Parts named_parts(auto& options) {
  io::Parts parts;
  for (auto& [key, value] : options) parts.emplace_back(key, value);
  return parts;
}

}  // namespace

CustomOptimizer::CustomOptimizer(const char* name, const Groups& groups, const Options& options,
                                 Options defaults)
    : Optimizer(name),
      defaults_(with_changes(name, completed_defaults(name, std::move(defaults)), options)) {
  for (const Group& group : groups.list) add_param_group(group.params, group.options);
  check_has_parameters();
}

void CustomOptimizer::add_param_group(const Variables& params, const Options& differences) {
  Options own = with_changes(name(), defaults_, differences);
  add_group(params);
  options_.push_back(std::make_unique<Options>(std::move(own)));
}

auto CustomOptimizer::options(std::size_t group) const -> const Options& {
  check_group(group);
  if (capture_listener != nullptr) {
    for (const auto& [key, value] : *options_[group]) (void)constant_option(group, key);
  }
  return *options_[group];
}

double CustomOptimizer::lr(std::size_t group) const {
  check_group(group);
  return constant_option(group, "lr");
}

double CustomOptimizer::option(std::size_t group, std::string_view key) const {
  const auto found = options_[group]->find(key);
  if (found == options_[group]->end()) refuse_option_name(name(), key, defaults_);
  return found->second;
}

double CustomOptimizer::constant_option(std::size_t group, std::string_view key) const {
  const double value = option(group, key);
  if (capture_listener == nullptr) return value;
  const char* const momentum = momentum_name(defaults_);
  if (key == "lr" || (momentum != nullptr && key == momentum)) refuse_capture_after_schedule();
  require_for_capture([group, key = std::string(key), value](const Optimizer& self) {
    return static_cast<const CustomOptimizer&>(self).option(group, key) == value;
  });
  return value;
}

void CustomOptimizer::set_options(const Options& changes, std::size_t group) {
  refuse_setting_in_capture();
  const Options before = options(group);
  assign_options(group, changes);
  const char* const momentum = momentum_name(before);
  if (momentum != nullptr && option(group, momentum) != before.at(momentum))
    set_momentum(option(group, momentum), group);
  if (changes.contains("lr")) set_lr(changes.at("lr"), group);
}

void CustomOptimizer::assign_options(std::size_t group, const Options& changes) {
  check_group(group);
  // One by one, so that references to them last.
  for (const auto& [key, value] : with_changes(name(), *options_[group], changes))
    (*options_[group])[key] = value;
}

void CustomOptimizer::adjust(std::size_t group, double lr, std::optional<double> momentum) {
  refuse_setting_in_capture();
  Options changes{{"lr", lr}};
  if (momentum) {
    const char* const key = momentum_name(defaults_);
    if (key == nullptr) refuse_momentum();
    changes[key] = *momentum;
  }
  assign_options(group, changes);
}

StateDict CustomOptimizer::save_options() const {
  io::Parts parts{{"shapes", parameter_shapes()}};
  for (std::size_t group = 0; group < options_.size(); ++group)
    parts.emplace_back(std::to_string(group), io::pack(named_parts(*options_[group])));
  return io::pack(parts);
}

auto CustomOptimizer::plan_options(const StateDict& state) const -> OptionsLoad {
  std::vector<std::string> shapes;
  std::vector<StateDict> saved(options_.size());
  io::Parts parts{{"shapes", shapes}};
  for (std::size_t group = 0; group < saved.size(); ++group)
    parts.emplace_back(std::to_string(group), saved[group]);
  io::unpack(parts, state);
  check_parameter_shapes(shapes);
  std::vector<Options> loaded(saved.size(), defaults_);
  for (std::size_t group = 0; group < saved.size(); ++group) {
    io::unpack(named_parts(loaded[group]), saved[group]);
    (void)with_changes(name(), loaded[group], {});
  }
  return [loaded = std::move(loaded)](Optimizer& optimizer, bool only_rates) {
    auto& self = static_cast<CustomOptimizer&>(optimizer);
    for (std::size_t group = 0; group < loaded.size(); ++group) {
      const Options& own = loaded[group];
      if (!only_rates) {
        self.assign_options(group, own);
      } else if (const char* const momentum = momentum_name(own)) {
        self.adjust(group, own.at("lr"), own.at(momentum));
      } else {
        self.adjust(group, own.at("lr"), {});
      }
    }
  };
}

auto CustomOptimizer::planned_slot(std::size_t index, std::int64_t steps, StateDict saved,
                                   LoadPlan& plan) const -> Slot {
  const Slot& old = slots_[index];
  const Tensor& parameter = value_of(old.parameter).tensor;
  Slot slot{old.parameter, old.group, old.states, steps};
  for (const auto& [key, value] : saved) {
    const Tensor& given = dense(name(), value);
    Shape shape = given.unsharded_shape();
    if (parameter.shard() != nullptr && shape.size() > 0)
      shape = join({parameter.size(0)}, shape.slice(1, shape.size()));
    const auto own = old.named_states.find(key);
    const DType dtype = widened(parameter.dtype());
    const Tensor place = own != old.named_states.end()
                             ? place_to_load(own->second, shape, dtype, parameter.device())
                             : Tensor::empty(shape, dtype, parameter.device());
    place.shard_like(parameter);
    if (!fits(given, place)) {
      fail("{} has shape {}, but the parameter needs {}", key, given.shape(),
           place.unsharded_shape());
    }
    plan.copies.push_back({fmt::format("state.{}.{}", index, key), given, place});
    slot.named_states.emplace(key, place);
  }
  return slot;
}

}  // namespace ember::optim
