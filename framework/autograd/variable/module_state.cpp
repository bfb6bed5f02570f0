#include "framework/autograd/variable/module_state.hpp"

#include <mutex>
#include <unordered_set>

namespace ember::detail {
namespace {

struct ModuleList {
  std::mutex mutex;
  std::unordered_set<ModuleState*> modules;
};

/// Never destroyed, so that modules may be static.
ModuleList& module_list() {
  static auto& list = *new ModuleList;
  return list;
}

}  // namespace

std::shared_ptr<ModuleState> ModuleState::open() {
  auto module = std::make_shared<ModuleState>();
  const std::lock_guard lock(module_list().mutex);
  module_list().modules.insert(module.get());
  return module;
}

void ModuleState::close() {
  const std::lock_guard lock(module_list().mutex);
  module_list().modules.erase(this);
  ++revision;
}

void ModuleState::for_each(FunctionRef<void(ModuleState&)> visit) {
  const std::lock_guard lock(module_list().mutex);
  for (ModuleState* module : module_list().modules) visit(*module);
}

void ModuleState::add(const Variable& member) {
  const std::lock_guard lock(module_list().mutex);
  variables.push_back(&member);
  ++revision;
}

void ModuleState::adopt(ModuleState& child) {
  const std::lock_guard lock(module_list().mutex);
  child.parent = weak_from_this();
  ++revision;
}

}  // namespace ember::detail
