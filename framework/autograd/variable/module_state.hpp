#pragma once

// What a compiled function watches of a module. Assigning to a member tells nobody, so a capture
// looks for the Variables that it used among the members of all modules.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "framework/autograd/variable.hpp"
#include "framework/core/function_ref.hpp"

namespace ember::detail {

struct ModuleState : std::enable_shared_from_this<ModuleState> {
  /// Lists a new module until it is closed.
  [[nodiscard]] static std::shared_ptr<ModuleState> open();
  void close();
  /// Visits the listed modules, none of which is closed or added to meanwhile.
  static void for_each(FunctionRef<void(ModuleState&)> visit);

  void add(const Variable& member);
  void adopt(ModuleState& child);

  bool training = true;
  std::vector<const Variable*> variables;  ///< its parameters and buffers
  std::weak_ptr<ModuleState> parent;
  std::atomic<std::size_t> revision =
      0;  ///< moves on when it gains a member, and when it is closed
  /// Moves on when a forward hook is added or removed.
  std::atomic<std::size_t> hook_revision = 0;
  /// The last capture that was told of `hook_revision`, which it needs to be only once.
  std::atomic<std::uint32_t> called_in_capture = 0;
};

}  // namespace ember::detail
