#include "framework/nn/module.hpp"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/grad_mode.hpp"
#include "framework/autograd/tape/leaf.hpp"
#include "framework/autograd/variable/module_state.hpp"
#include "framework/core/capture/listener.hpp"
#include "framework/core/fail.hpp"
#include "framework/io/checkpoint/plan_copies.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/reduce.hpp"
#include "framework/ops/sparse.hpp"

namespace ember::nn {
namespace {

bool is_frozen(const detail::Ref<detail::Node>& leaf) {
  return leaf && static_cast<const detail::Leaf&>(*leaf).is_frozen;
}

bool& mode_of(detail::ModuleState& module) {
  if (detail::capture_listener != nullptr) detail::capture_listener->on_mode(module);
  return module.training;
}

Variables without_names(const NamedVariables& named) {
  Variables variables;
  variables.reserve(named.size());
  for (const auto& entry : named) variables.push_back(entry.second);
  return variables;
}

/// Other elements for a leaf, which everything that holds the Variable will see.
struct Replacement {
  Variable leaf;
  Variable value;
  Variable gradient;

  void commit() const {
    detail::State& state = leaf.state();
    state.value = detail::value_of(value);
    state.base = {};
    state.follows_base = false;
    if (!state.leaf) return;
    state.leaf->outputs[0] = state.value.signature();
    leaf.set_grad(gradient);
  }
};

}  // namespace

Module::Module() : state_(detail::ModuleState::open()) {}

Module::Module(Module&& other) noexcept
    : members_(std::move(other.members_)),
      by_name_(std::move(other.by_name_)),
      path_(std::move(other.path_)),
      state_(std::exchange(other.state_, detail::ModuleState::open())),
      hooks_(std::move(other.hooks_)),
      hooking_(other.hooking_),
      awaits_weights_(other.awaits_weights_) {}

Module::~Module() { state_->close(); }

Module::Member::~Member() {
  auto* const leaf = static_cast<detail::Leaf*>(registered.get());
  if (leaf != nullptr && leaf->member == &value) leaf->member = nullptr;
}

Module::Member& Module::add(std::string name) {
  if (name.empty() || name.find('.') != std::string::npos)
    fail("Module: the name \"{}\" is empty or has a dot", name);
  if (by_name_.contains(name)) fail("Module: the name \"{}\" is registered twice", name);
  Member& member = *members_.emplace_back(std::make_unique<Member>());
  by_name_.emplace(name, &member);
  member.name = std::move(name);
  return member;
}

void Module::note_change() { ++state_->revision; }

void Module::label(const Member& member) const {
  if (member.is_parameter && member.value.defined())
    detail::leaf_of(member.value.state()).label = path_ + member.name;
  if (!member.module) return;
  member.module->path_ = path_ + member.name + ".";
  for (const auto& inner : member.module->members_) member.module->label(*inner);
}

Variable& Module::parameter(std::string name, const Variable& value) {
  const Variable leaf =
      !value.defined() ? value : (value.is_leaf() ? value : value.detach()).requires_grad_();
  Member& member = add(std::move(name));
  member.value = leaf;
  member.is_parameter = true;
  if (leaf.defined()) {
    detail::leaf_of(leaf.state()).member = &member.value;
    member.registered = leaf.state().leaf;
  }
  label(member);
  state_->add(member.value);
  return member.value;
}

Variable& Module::buffer(std::string name, Variable value, const BufferOptions& options) {
  Member& member = add(std::move(name));
  member.options = options;
  member.value = std::move(value);
  state_->add(member.value);
  return member.value;
}

Module& Module::adopt(std::string name, std::unique_ptr<Module> module) {
  Member& member = add(std::move(name));
  member.module = std::move(module);
  label(member);
  state_->adopt(*member.module->state_);
  return *member.module;
}

void Module::for_each_variable(bool parameters,
                               FunctionRef<void(const std::string&, const Member&)> visit,
                               const std::string& prefix) const {
  for (const auto& member : members_) {
    if (member->value.defined() && member->is_parameter == parameters)
      visit(prefix + member->name, *member);
  }
  for (const auto& member : members_) {
    if (member->module)
      member->module->for_each_variable(parameters, visit, prefix + member->name + ".");
  }
}

NamedVariables Module::distinct(bool parameters) const {
  NamedVariables found;
  std::unordered_set<const detail::State*> seen;
  for_each_variable(parameters, [&](const std::string& name, const Member& member) {
    if (seen.insert(&member.value.state()).second) found.emplace_back(name, member.value);
  });
  return found;
}

NamedVariables Module::named_parameters() const {
  for_each_variable(true, [this](const std::string& name, const Member& member) {
    if (member.value.requires_grad() || is_frozen(member.value.state().leaf) ||
        is_frozen(member.registered))
      return;
    detail::warn_once(
        "untrained " + path_ + name,
        fmt::format(
            "the parameter {} was replaced by a Variable that needs no gradient, so it will "
            "never train; use copy_ under NoGrad, or say which you mean with requires_grad_",
            path_ + name));
  });
  return distinct(true);
}

NamedVariables Module::named_buffers() const { return distinct(false); }

Variables Module::parameters() const { return without_names(named_parameters()); }

Variables Module::buffers() const { return without_names(named_buffers()); }

std::int64_t Module::num_parameters() const {
  std::int64_t count = 0;
  for (const auto& entry : distinct(true)) count += entry.second.numel();
  return count;
}

Module& Module::get_submodule(const std::string& path) const {
  const std::size_t dot = path.find('.');
  const std::string name = path.substr(0, dot);
  const auto found = by_name_.find(name);
  if (found == by_name_.end() || !found->second->module)
    fail("get_submodule: there is no module \"{}{}\"", path_, name);
  Module& child = *found->second->module;
  return dot == std::string::npos ? child : child.get_submodule(path.substr(dot + 1));
}

void Module::apply(FunctionRef<void(Module&)> visit) {
  for (const auto& member : members_) {
    if (member->module) member->module->apply(visit);
  }
  visit(*this);
}

NamedModules Module::named_children() const {
  NamedModules children;
  for (const auto& member : members_) {
    if (member->module) children.emplace_back(member->name, *member->module);
  }
  return children;
}

NamedModules Module::named_modules() {
  NamedModules modules{{"", *this}};
  for (const auto& [name, child] : named_children()) {
    for (const auto& [path, module] : child.named_modules())
      modules.emplace_back(path.empty() ? name : fmt::format("{}.{}", name, path), module);
  }
  return modules;
}

void Module::check_loaded() const {
  const detail::CaptureScope paused;
  const DetectAnomaly unwatched(false);
  for (const auto& member : members_) {
    if (!member->is_parameter || !member->value.defined()) continue;
    if (member->value.is_sparse() || member->value.numel() == 0) continue;
    // Both ends, since a table's padding row is zero from the start.
    for (const std::int64_t end : {0, -1}) {
      Variable element = member->value.detach();
      while (element.dim() > 0) element = element[end];
      if (!detail::holds(isnan(element))) continue;
      fail("the {} was made under SkipInit, and its {} has not been loaded", title(), member->name);
    }
  }
  __atomic_store_n(&awaits_weights_, false, __ATOMIC_RELAXED);
}

StateDict Module::persistent() const {
  StateDict state;
  for (const bool parameters : {true, false}) {
    for_each_variable(parameters, [&](const std::string& name, const Member& member) {
      if (member.options.persistent) state.emplace(name, member.value);
    });
  }
  return state;
}

StateDict Module::state_dict() const {
  StateDict state = persistent();
  for (auto& entry : state) entry.second = entry.second.detach();
  return state;
}

detail::LoadPlan Module::plan_load(const StateDict& state, const detail::TensorSource& source,
                                   IncompatibleKeys* skipped) const {
  StateDict optional;
  for_each_variable(false, [&](const std::string& name, const Member& member) {
    if (!member.options.required) optional.emplace(name, member.value);
    const auto given = member.options.finite ? state.find(name) : state.end();
    if (given != state.end() && given->second.defined() &&
        !all(isfinite(to_dense(source.load(given->second)).to(member.value.dtype()))).item<bool>())
      fail("load_state_dict: {} holds a number that is not finite", name);
  });
  return detail::plan_copies(persistent(), state, optional, skipped);
}

IncompatibleKeys Module::load_state_dict(const StateDict& state, const LoadStateOptions& options) {
  IncompatibleKeys skipped;
  detail::LoadPlan plan = plan_load(state, {}, options.strict ? nullptr : &skipped);
  plan.check_ties({}, options.strict);
  plan.run();
  return skipped;
}

bool Module::is_training() const { return mode_of(*state_); }

void Module::train(bool training) {
  apply([training](Module& module) { mode_of(*module.state_) = training; });
}

void Module::convert(std::optional<Device> device, std::optional<DType> dtype) {
  if (dtype && !is_floating(*dtype)) fail("Module::to: expected a float dtype, but got {}", *dtype);
  NamedVariables named = distinct(true);
  std::ranges::move(distinct(false), std::back_inserter(named));
  std::unordered_set<const detail::State*> keep_dtype;
  for_each_variable(false, [&](const std::string& /*name*/, const Member& member) {
    if (member.options.keeps_dtype) keep_dtype.insert(&member.value.state());
  });

  // Every copy is made first, so that running out of memory leaves the module as it was.
  const NoGrad no_grad;
  std::vector<Replacement> replacements;
  for (const auto& [name, variable] : named) {
    const bool converts =
        dtype && is_floating(variable.dtype()) && !keep_dtype.contains(&variable.state());
    const DType new_dtype = converts ? *dtype : variable.dtype();
    const Device new_device = device.value_or(variable.device());
    if (new_dtype == variable.dtype() && new_device == variable.device()) continue;
    if (!variable.is_leaf())
      fail("Module::to: {} is the result of an operation; register its detach() instead", name);
    const Variable gradient = variable.grad();
    replacements.push_back(
        {variable, detail::cast(variable, new_dtype, new_device),
         gradient.defined() ? detail::cast(gradient, new_dtype, new_device) : Variable()});
  }
  for (const Replacement& replacement : replacements) replacement.commit();
}

void Module::requires_grad_(bool wanted) {
  for (const auto& entry : distinct(true)) entry.second.requires_grad_(wanted);
}

void Module::zero_grad(const ZeroGradOptions& options) const {
  for (const Variable& parameter : parameters()) detail::zero_grad(parameter, options);
}

}  // namespace ember::nn
