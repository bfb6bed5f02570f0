#pragma once

#include <optional>
#include <vector>

#include "framework/autograd/variable.hpp"
#include "framework/compile/program/operands.hpp"

namespace ember::detail::compiler {

/// What differs from call to call: the inputs, and then the gradients that the call finds and uses.
/// It owns nothing, since who owns a gradient decides how it is added to.
struct Given {
  struct Elements {
    const Tensor* tensor;
    bool is_shared;  ///< so the function may also reach it in another way
  };

  /// Each returns all that a program may depend on, apart from the elements and where they lie.
  /// For the first that includes this thread's modes.
  [[nodiscard]] Digest start(const Variables& inputs);
  [[nodiscard]] Digest add_gradient_of(State& state);
  void forget_gradients();

  std::vector<Elements> tensors;
  std::vector<State*> states;  ///< null for an undefined input
  std::size_t input_count = 0;
  std::size_t input_tensor_count = 0;
};

/// One given tensor is in the storage of another, and if they overlap starts `offset` bytes after
/// it.
struct Tie {
  std::size_t given;
  std::size_t other;
  std::optional<std::int64_t> offset;
};

/// A Variable that outlives the call: a given one, or one that the function finds by itself.
struct Outsider {
  State* found = nullptr;
  std::size_t given = 0;

  [[nodiscard]] State& in(const Given& call) const {
    return found != nullptr ? *found : *call.states[given];
  }
};

/// What operations can tell of a Variable's place on the tape.
[[nodiscard]] Digest role_of(const State& state);

/// Whether it is the result of a recorded operation.
[[nodiscard]] bool is_recorded(const State& state);

}  // namespace ember::detail::compiler
