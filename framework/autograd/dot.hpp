#pragma once

#include <string>
#include <utility>
#include <vector>

#include "framework/autograd/variable.hpp"

namespace ember {
namespace detail {

using Names = std::vector<std::pair<std::string, Variable>>;

[[nodiscard]] std::string draw_tape(const Variable& root, const Names& names);

}  // namespace detail

/// The tape behind a Variable in Graphviz's language, with each result's dtype and shape. A
/// module's parameters appear under their own names. `names` adds or replaces some: it is a list or
/// a map of names and Variables, such as `{{"x", x}}` or `model.named_parameters()`.
template <class Names = detail::Names>
[[nodiscard]] std::string to_dot(const Variable& variable, const Names& names = {}) {
  return detail::draw_tape(variable, detail::Names(names.begin(), names.end()));
}

}  // namespace ember
