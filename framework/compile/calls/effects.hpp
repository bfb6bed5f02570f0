#pragma once

// What a call leaves behind on the host: results, gradients, versions and modes.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "framework/autograd/variable/module_state.hpp"
#include "framework/compile/calls/given.hpp"
#include "framework/compile/program/program.hpp"

namespace ember::detail::compiler {

struct Effects {
  /// A Variable that is returned, is a gradient, or is the base of such a view.
  struct Output {
    std::optional<Outsider> outsider = {};  ///< else the call makes it, from the rest
    bool is_base_of_outsider = false;
    Value value = {};  ///< on stand-ins
    std::optional<std::size_t> base = {};
    bool follows_base = false;
    std::optional<std::size_t> gradient = {};
    std::string recorded_by = {};  ///< the operation, if it requires a gradient
  };
  struct Gradient {
    Outsider owner;
    bool is_replaced;  ///< before it is used
    std::optional<std::size_t> total = {};
    std::vector<DeferredGradient> passes = {};
  };
  struct Writes {
    Ref<Storage> storage;  ///< or else that of the `given`th tensor
    std::size_t given;
    std::uint64_t count;
  };

  /// Frees the gradients that will be replaced.
  void drop_gradients(const Given& given) const;
  void bump_versions(const Given& given) const;
  /// Applies the rest, and returns the results. The program's buffers must still be placed.
  [[nodiscard]] Variables finish(const Program& program, const Given& given) const;

  std::vector<Output> outputs;  ///< each comes after its base and its gradient
  std::vector<std::optional<std::size_t>> results;
  std::vector<Gradient> gradients;
  /// Whether a call that fails at a guard may still have some of those that are replaced.
  bool replaces_after_guard = false;
  std::vector<Writes> writes;
  std::vector<std::pair<Outsider, bool>> requires_grad;
  std::vector<std::pair<std::shared_ptr<ModuleState>, bool>> training;
};

}  // namespace ember::detail::compiler
