#pragma once

// How an operation, built in or your own, gets onto the tape:
//
//     return record("cube", y,
//                   wrt(x, [](const Variable& g, const Variable& v) { return 3 * v * v * g; }, x));

#include <string_view>

#include "framework/autograd/tape/recorder.hpp"

namespace ember {

/// Among the things that a rule saves, the operation's own result: `saved_result`, or
/// `saved_result[i]` where there are several.
inline constexpr detail::ResultPlaceholder saved_result;

/// Among the things that a joint rule saves, a `std::vector<bool>` that says which of its inputs
/// need a gradient. The rule may return undefined Variables for the others.
inline constexpr detail::WantedPlaceholder wanted_inputs;

/// The derivative with respect to one input, as an argument of `record`. `rule(g, saved...)`
/// returns the input's gradient, dense or sparse; the engine undoes broadcasting and casts. The
/// arguments after the rule are saved only if the input wants a gradient, and Variables among them
/// are checked for changes.
template <class Function, class... Kept>
[[nodiscard]] auto wrt(const Variable& input, const Function& rule, const Kept&... saved) {
  return detail::Derivative(std::span(&input, 1), detail::binder(rule, saved...));
}

/// The same for an Operand. A number has no gradient.
template <std::derived_from<Operand> Input, class Function, class... Kept>
[[nodiscard]] auto wrt(const Input& input, const Function& rule, const Kept&... saved) {
  return detail::Derivative(input, detail::binder(rule, saved...));
}

/// The joint form: `rule(g, saved...)` returns Variables, one gradient per input.
template <class Function, class... Kept>
[[nodiscard]] auto wrt_all(const Variables& inputs, const Function& rule, const Kept&... saved) {
  return detail::Derivative(std::span(inputs), detail::binder(rule, saved...));
}

/// Returns `result` as the outcome of the operation `name`, with the given derivatives. It records
/// only if grad mode is on and an input wants a gradient.
template <class... Derivatives>
[[nodiscard]] Variable record(std::string_view name, Variable result,
                              const Derivatives&... derivatives) {
  detail::record_results<Variable>(name, {&result, 1}, detail::Aliasing::copy, derivatives...);
  return result;
}

/// The same for several results. Rules then take `const Variables&`: one upstream gradient per
/// result, zeros for a float result that was not used, and undefined for any other dtype.
template <class... Derivatives>
[[nodiscard]] Variables record_all(std::string_view name, Variables results,
                                   const Derivatives&... derivatives) {
  detail::record_results<Variables>(name, results, detail::Aliasing::copy, derivatives...);
  return results;
}

}  // namespace ember
