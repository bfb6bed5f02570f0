#pragma once

#include <functional>
#include <utility>

#include "framework/autograd/tools/arity.hpp"

namespace ember {
namespace detail {

[[nodiscard]] Variables checkpointed(std::function<Variables(const Variables&)> function,
                                     const Variables& inputs);

}  // namespace detail

/// Whether this thread is running a checkpointed function for the second time. State that a forward
/// pass updates, as batch norm does its statistics, must then be left alone.
[[nodiscard]] bool is_recomputing();

/// `function(inputs)`, without keeping what its operations save: backward calls it again, with the
/// same random draws and the same Autocast. It takes a Variable or Variables, and returns either.
///
/// The function is copied, and whatever it refers to must live until backward. Backward throws if
/// the second call does not give the same outputs and saved values, bit for bit.
template <class Function, detail::OneOrMany Inputs = Variables>
[[nodiscard]] auto checkpoint(Function function, const Inputs& inputs) {
  auto on_list = [function = std::move(function)](const Variables& list) mutable {
    return detail::call_on_list<Inputs>(function, list);
  };
  return detail::as_one_or_many<detail::OutputsOf<Function, Inputs>>(
      detail::checkpointed(std::move(on_list), detail::as_list(inputs)));
}

}  // namespace ember
