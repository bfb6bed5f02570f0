#pragma once

#include <cstddef>
#include <vector>

#include "framework/autograd/engine.hpp"
#include "framework/ops/elementwise/elementwise.hpp"

namespace ember::detail {

/// For a fused operation's rule under `create_graph`: computes the results again as
/// `composite(inputs)`, with 16-bit floats widened, and returns the `wanted` inputs' gradients.
template <class Composite>
Variables gradients_by_twin(const Variables& upstream, const std::vector<bool>& wanted,
                            Variables inputs, const Composite& composite) {
  Variables varied;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined()) continue;
    inputs[i] = wide(inputs[i]);
    // A place of its own on the tape leaves out the paths from one input to another.
    if (wanted[i]) varied.push_back(inputs[i] = inputs[i].clone());
  }
  GradOptions options{.create_graph = true, .materialize_grads = true};
  for (const Variable& g : upstream) options.grad_outputs.push_back(wide(g));
  const Variables found = grad(composite(inputs), varied, options);
  Variables gradients(inputs.size());
  for (std::size_t i = 0, next = 0; i < inputs.size(); ++i) {
    if (wanted[i]) gradients[i] = found[next++];
  }
  return gradients;
}

}  // namespace ember::detail
