#pragma once

#include <memory>
#include <string>
#include <vector>

#include "framework/compile/calls/effects.hpp"
#include "framework/compile/calls/precondition.hpp"
#include "framework/compile/capture/recording.hpp"
#include "framework/core/function_ref.hpp"

namespace ember::detail::compiler {

/// One real run of a function, as a program.
struct Capture {
  Precondition precondition;
  std::unique_ptr<Program> program = std::make_unique<Program>();
  Effects effects;
  std::vector<TracedStep> trace;  ///< its last entry stands for the effects
  std::string refusal;            ///< why it cannot be replayed; it goes on from "the function"
  bool only_warmed_up = false;
};

/// Calls the function, and returns what it does.
[[nodiscard]] Variables run_captured(FunctionRef<Variables(const Variables&)> function,
                                     const Variables& inputs, Capture& capture);

/// How two runs that met the same precondition compare.
struct Comparison {
  enum class Kind : std::uint8_t {
    same,
    diverged,  ///< at a guard, after which they went their own ways
    different,
  };
  Kind kind;
  std::string operation = {};
};

[[nodiscard]] Comparison compare(std::span<const TracedStep> earlier,
                                 std::span<const TracedStep> later);

}  // namespace ember::detail::compiler
