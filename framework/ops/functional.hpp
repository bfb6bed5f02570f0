#pragma once

// Derivatives of functions. A function takes a Variable or Variables, as its inputs are given, and
// returns either; results come in the matching form. The inputs are floats and need not require a
// gradient. No `grad()` changes, and grad mode does not matter. Where an output does not depend on
// an input, the derivative is zeros.

#include <vector>

#include "framework/autograd/tools/arity.hpp"
#include "framework/core/function_ref.hpp"

namespace ember {

/// The options of all the functions below.
struct FunctionalOptions {
  /// Keep the results on the tape, so that they can be differentiated.
  bool create_graph = false;
};

/// A function's value, and the product of its derivative with a vector.
template <class Output, class Product>
struct OutputAndProduct {
  Output output;
  Product product;
};

namespace detail {

using ListFunction = FunctionRef<Variables(const Variables&)>;
using Blocks = std::vector<Variables>;
using Lists = OutputAndProduct<Variables, Variables>;

[[nodiscard]] Blocks jacobian_blocks(ListFunction function, const Variables& inputs,
                                     bool create_graph);
[[nodiscard]] Blocks hessian_blocks(ListFunction function, const Variables& inputs,
                                    bool create_graph);
[[nodiscard]] Lists vjp_lists(ListFunction function, const Variables& inputs, const Variables& v,
                              bool create_graph);
[[nodiscard]] Lists jvp_lists(ListFunction function, const Variables& inputs, const Variables& v,
                              bool create_graph);
[[nodiscard]] Lists hvp_lists(ListFunction function, const Variables& inputs, const Variables& v,
                              bool create_graph);

template <class Inputs, class Function>
[[nodiscard]] auto on_lists(Function& function) {
  return [&function](const Variables& inputs) { return call_on_list<Inputs>(function, inputs); };
}

template <class Rows, class Columns>
[[nodiscard]] auto blocks_in_form_of(const Blocks& blocks) {
  std::vector<Columns> rows;
  rows.reserve(blocks.size());
  for (const Variables& row : blocks) rows.push_back(as_one_or_many<Columns>(row));
  return as_one_or_many<Rows>(std::move(rows));
}

template <class Output, class Product>
[[nodiscard]] OutputAndProduct<Output, Product> lists_in_form_of(const Lists& lists) {
  return {as_one_or_many<Output>(lists.output), as_one_or_many<Product>(lists.product)};
}

}  // namespace detail

/// The derivative of each output element by each input element, with the output's dimensions first.
/// Several outputs and inputs give `result[output][input]`. It takes a pass for each output
/// element, or for each input element where those are far fewer.
template <class Function, detail::OneOrMany Inputs = Variables>
[[nodiscard]] auto jacobian(Function&& function, const Inputs& inputs,
                            const FunctionalOptions& options = {}) {
  using namespace detail;
  return blocks_in_form_of<OutputsOf<Function, Inputs>, Inputs>(
      jacobian_blocks(on_lists<Inputs>(function), as_list(inputs), options.create_graph));
}

/// The second derivatives of a function that gives one number. Several inputs give
/// `result[input][input]`.
template <class Function, detail::OneOrMany Inputs = Variables>
[[nodiscard]] auto hessian(Function&& function, const Inputs& inputs,
                           const FunctionalOptions& options = {}) {
  using namespace detail;
  return blocks_in_form_of<Inputs, Inputs>(
      hessian_blocks(on_lists<Inputs>(function), as_list(inputs), options.create_graph));
}

/// `v` times the Jacobian. `v` is shaped as the outputs, and may be left out for one number.
template <class Function, detail::OneOrMany Inputs = Variables>
[[nodiscard]] auto vjp(Function&& function, const Inputs& inputs,
                       const detail::OutputsOf<Function, Inputs>& v = {},
                       const FunctionalOptions& options = {}) {
  using namespace detail;
  return lists_in_form_of<OutputsOf<Function, Inputs>, Inputs>(
      vjp_lists(on_lists<Inputs>(function), as_list(inputs), as_list(v), options.create_graph));
}

/// The Jacobian times `v`. `v` is shaped as the inputs, and may be left out for one number.
template <class Function, detail::OneOrMany Inputs = Variables>
[[nodiscard]] auto jvp(Function&& function, const Inputs& inputs,
                       const std::type_identity_t<Inputs>& v = {},
                       const FunctionalOptions& options = {}) {
  using namespace detail;
  using Outputs = OutputsOf<Function, Inputs>;
  return lists_in_form_of<Outputs, Outputs>(
      jvp_lists(on_lists<Inputs>(function), as_list(inputs), as_list(v), options.create_graph));
}

/// The Hessian times `v`, which is as for `jvp`. The Hessian itself is never built.
template <class Function, detail::OneOrMany Inputs = Variables>
[[nodiscard]] auto hvp(Function&& function, const Inputs& inputs,
                       const std::type_identity_t<Inputs>& v = {},
                       const FunctionalOptions& options = {}) {
  using namespace detail;
  return lists_in_form_of<OutputsOf<Function, Inputs>, Inputs>(
      hvp_lists(on_lists<Inputs>(function), as_list(inputs), as_list(v), options.create_graph));
}

}  // namespace ember
