#include "framework/compile/capture/modules.hpp"

#include <unordered_set>

namespace ember::detail::compiler {
namespace {

const State* state_or_null(const Variable& variable) {
  return variable.defined() ? &variable.state() : nullptr;
}

const ModuleState* root_of(const ModuleState* module) {
  while (const auto parent = module->parent.lock()) module = parent.get();
  return module;
}

}  // namespace

ModuleSurvey::ModuleSurvey() {
  ModuleState::for_each([this](ModuleState& module) {
    WatchedModule& watched =
        modules_[&module] = {module.shared_from_this(), module.revision, {}, {}};
    for (const Variable* member : module.variables)
      watched.members.push_back({state_or_null(*member), false});
  });
}

void ModuleSurvey::on_mode(ModuleState& module) {
  const auto found = modules_.find(&module);
  if (found == modules_.end() || found->second.training) return;
  found->second.training = module.training;
  with_used_modes_.push_back(&module);
}

bool ModuleSurvey::finish(FunctionRef<bool(const State*)> is_used, Precondition& precondition,
                          Effects& effects, Digest& digest) {
  for (const ModuleState* module : with_used_modes_) {
    const WatchedModule& watched = modules_.at(module);
    if (watched.training == module->training) continue;
    effects.training.emplace_back(watched.module, module->training);
    digest.add(module, module->training);
  }

  bool keeps_members = true;
  std::unordered_set<const ModuleState*> used(with_used_modes_.begin(), with_used_modes_.end());
  ModuleState::for_each([&](ModuleState& module) {
    const auto found = modules_.find(&module);
    if (found == modules_.end()) return;
    std::vector<WatchedModule::Member>& members = found->second.members;
    for (std::size_t i = 0; i < members.size(); ++i) {
      const State* const now = state_or_null(*module.variables[i]);
      members[i].is_used = is_used(members[i].state);
      if (members[i].is_used) used.insert(&module);
      const bool is_own = now != nullptr && now->made_in_capture == current_capture;
      if (now != members[i].state && (members[i].is_used || is_own || is_used(now)))
        keeps_members = false;
    }
  });

  // Any module of the same tree may gain a layer or a member that the function would then use.
  std::unordered_set<const ModuleState*> roots;
  ModuleState::for_each([&](const ModuleState& module) {
    if (used.contains(&module)) roots.insert(root_of(&module));
  });
  ModuleState::for_each([&](const ModuleState& module) {
    const auto found = modules_.find(&module);
    if (found != modules_.end() && roots.contains(root_of(&module)))
      precondition.modules.push_back(std::move(found->second));
  });
  return keeps_members;
}

}  // namespace ember::detail::compiler
