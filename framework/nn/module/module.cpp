#include "framework/nn/module.hpp"

#include <algorithm>
#include <unordered_set>

#include "framework/autograd/grad_mode.hpp"
#include "framework/autograd/leaf.hpp"
#include "framework/autograd/primitives.hpp"
#include "framework/core/fail.hpp"

namespace ember::nn {
namespace {

NamedVariables without_repeats(NamedVariables named) {
  std::unordered_set<const detail::State*> seen;
  std::erase_if(named,
                [&](const auto& entry) { return !seen.insert(&entry.second.state()).second; });
  return named;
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

Module::Member& Module::add(Member member) {
  const std::string& name = member.name;
  if (name.empty() || name.find('.') != std::string::npos)
    fail("Module: the name \"{}\" is empty or has a dot", name);
  if (std::ranges::any_of(members_, [&](const auto& other) { return other->name == name; })) {
    fail("Module: the name \"{}\" is registered twice", name);
  }
  label(member);
  return *members_.emplace_back(std::make_unique<Member>(std::move(member)));
}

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
  return add({std::move(name), leaf, true, nullptr}).value;
}

Variable& Module::buffer(std::string name, Variable value, const BufferOptions& options) {
  return add({std::move(name), std::move(value), false, nullptr, options.persistent}).value;
}

Module& Module::adopt(std::string name, std::unique_ptr<Module> module) {
  return *add({std::move(name), {}, false, std::move(module)}).module;
}

void Module::collect(const std::string& prefix, bool parameters, NamedVariables& found,
                     bool only_persistent) const {
  for (const auto& member : members_) {
    if (only_persistent && !member->persistent) continue;
    if (member->value.defined() && member->is_parameter == parameters)
      found.emplace_back(prefix + member->name, member->value);
  }
  for (const auto& member : members_) {
    if (member->module)
      member->module->collect(prefix + member->name + ".", parameters, found, only_persistent);
  }
}

NamedVariables Module::named_parameters() const {
  NamedVariables found;
  collect("", true, found);
  return without_repeats(std::move(found));
}

NamedVariables Module::named_buffers() const {
  NamedVariables found;
  collect("", false, found);
  return without_repeats(std::move(found));
}

Variables Module::parameters() const { return without_names(named_parameters()); }

Variables Module::buffers() const { return without_names(named_buffers()); }

std::int64_t Module::num_parameters() const {
  std::int64_t count = 0;
  for (const Variable& parameter : parameters()) count += parameter.numel();
  return count;
}

Module& Module::get_submodule(const std::string& path) const {
  const std::size_t dot = path.find('.');
  const std::string name = path.substr(0, dot);
  for (const auto& member : members_) {
    if (member->name != name || !member->module) continue;
    return dot == std::string::npos ? *member->module
                                    : member->module->get_submodule(path.substr(dot + 1));
  }
  fail("get_submodule: there is no module \"{}{}\"", path_, name);
}

void Module::apply(FunctionRef<void(Module&)> visit) {
  for (const auto& member : members_) {
    if (member->module) member->module->apply(visit);
  }
  visit(*this);
}

StateDict Module::state_dict() const {
  NamedVariables found;
  collect("", true, found);
  collect("", false, found, true);
  StateDict state;
  for (const auto& [name, value] : found) state.emplace(name, value.detach());
  return state;
}

IncompatibleKeys Module::load_state_dict(const StateDict& state, const LoadStateOptions& options) {
  return detail::copy_state(state_dict(), state, options);
}

void Module::train(bool training) {
  apply([training](Module& module) { module.training_ = training; });
}

void Module::convert(std::optional<Device> device, std::optional<DType> dtype) {
  if (dtype && !is_floating(*dtype)) fail("Module::to: expected a float dtype, but got {}", *dtype);
  NamedVariables named;
  collect("", true, named);
  collect("", false, named);

  // Every copy is made first, so that running out of memory leaves the module as it was.
  const NoGrad no_grad;
  std::vector<Replacement> replacements;
  for (const auto& [name, variable] : without_repeats(std::move(named))) {
    const DType new_dtype = dtype && is_floating(variable.dtype()) ? *dtype : variable.dtype();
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
  for (const Variable& parameter : parameters()) parameter.requires_grad_(wanted);
}

void Module::zero_grad(const ZeroGradOptions& options) const {
  for (const Variable& parameter : parameters()) detail::zero_grad(parameter, options);
}

}  // namespace ember::nn
