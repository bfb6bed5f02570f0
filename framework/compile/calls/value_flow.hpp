#pragma once

// Carries what is known of a GPU's integers through a program; see backend/common/value_ranges.hpp.

#include <optional>
#include <vector>

#include "framework/compile/program/program.hpp"
#include "framework/core/function_ref.hpp"

namespace ember::detail::compiler {

/// Between real memory and the stand-ins, on which a list of kernels then keeps it true by itself.
class KnownBoundary {
 public:
  explicit KnownBoundary(Program& program);

  /// The ports must be placed.
  void enter() const;
  /// The results must be placed.
  void leave() const;

 private:
  std::vector<const Buffer*> outside_;
  std::vector<const Buffer*> results_;
};

/// Works out on the host what some steps would leave known, since a graph calls no kernel there.
class ValueFlow {
 public:
  ValueFlow(const Program& program, std::span<const std::unique_ptr<Step>> steps);

  /// Whether all their guards are sure to pass, if they ran now.
  [[nodiscard]] bool proves_guards() const;
  /// Calls a function that goes through the steps without running them, and undoes what it learnt.
  void rehearse(FunctionRef<void()> function) const;
  /// As if they had run. Returns what `proves_guards` would have.
  bool apply() const;

 private:
  struct Link {
    Step* step;
    std::vector<Storage*> written;
  };

  std::vector<Link> links_;
};

/// Whether it is a guard that knowledge can stand in for.
[[nodiscard]] bool checks_indices(const Step& step);

}  // namespace ember::detail::compiler
