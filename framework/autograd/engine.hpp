#pragma once

#include <optional>
#include <span>

#include "framework/autograd/variable.hpp"

namespace ember {

/// The options of `grad`.
struct GradOptions {
  /// One upstream gradient per output. It may be left out, or undefined, for a one-element output.
  Variables grad_outputs = {};
  /// Keep the saved values for another pass. The default is `create_graph`.
  std::optional<bool> retain_graph = {};
  /// Record the pass itself, so that the gradients can be differentiated.
  bool create_graph = false;
  /// Give an undefined Variable, not an error, for an input that the outputs do not depend on.
  bool allow_unused = false;
  /// Give zeros for such an input.
  bool materialize_grads = false;
};

/// The gradients of the outputs' sum with respect to each input. No `grad()` changes.
[[nodiscard]] Variables grad(const Variables& outputs, const Variables& inputs,
                             const GradOptions& options = {});
/// The same for one output.
template <std::same_as<Variable> Output>
[[nodiscard]] Variables grad(const Output& output, const Variables& inputs,
                             const GradOptions& options = {}) {
  return grad(Variables{output}, inputs, options);
}

/// `Variable::backward` for several outputs in one pass. `gradients` is empty or has one per
/// output.
void backward(const Variables& outputs, const Variables& gradients = {},
              const BackwardOptions& options = {});

namespace detail {
void run_backward(std::span<const Variable> outputs, std::span<const Variable> gradients,
                  const BackwardOptions& options);
}

}  // namespace ember
