#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "framework/compile/calls/effects.hpp"
#include "framework/compile/calls/precondition.hpp"

namespace ember::detail::compiler {

/// Every module as it was when a capture began.
class ModuleSurvey {
 public:
  ModuleSurvey();

  void on_mode(ModuleState& module);

  /// Adds the modules that the function used. False if it replaced a member of one.
  [[nodiscard]] bool finish(FunctionRef<bool(const State*)> is_used, Precondition& precondition,
                            Effects& effects, Digest& digest);

 private:
  std::unordered_map<const ModuleState*, WatchedModule> modules_;
  std::vector<const ModuleState*> with_used_modes_;  ///< in the order of use
};

}  // namespace ember::detail::compiler
