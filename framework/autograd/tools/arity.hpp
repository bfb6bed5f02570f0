#pragma once

// A user's function may take a Variable or Variables, and return either. These helpers let what
// calls it work on lists alone.

#include <concepts>
#include <type_traits>
#include <utility>
#include <vector>

#include "framework/autograd/variable.hpp"

namespace ember::detail {

template <class T>
concept OneOrMany = std::same_as<T, Variable> || std::same_as<T, Variables>;

/// `Variable` or `Variables`: what `Function` returns for `Inputs`.
template <class Function, class Inputs>
using OutputsOf = std::decay_t<std::invoke_result_t<Function&, const Inputs&>>;

[[nodiscard]] inline Variables as_list(Variable one) { return {std::move(one)}; }
[[nodiscard]] inline Variables as_list(Variables many) { return many; }

/// The only item if `Form` is Variable, and all of them if it is Variables.
template <OneOrMany Form, class Item>
[[nodiscard]] auto as_one_or_many(std::vector<Item> items) {
  if constexpr (std::same_as<Form, Variable>) {
    return Item(std::move(items.front()));
  } else {
    return items;
  }
}

/// Calls a function of `Inputs` on a list, and gives its results as one.
template <OneOrMany Inputs, class Function>
[[nodiscard]] Variables call_on_list(Function& function, const Variables& inputs) {
  const Inputs arguments = as_one_or_many<Inputs>(inputs);
  return as_list(function(arguments));
}

}  // namespace ember::detail
