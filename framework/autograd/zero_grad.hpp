#pragma once

#include "framework/autograd/variable.hpp"
#include "framework/core/function_ref.hpp"

namespace ember {

/// The options of a module's and an optimizer's `zero_grad`.
struct ZeroGradOptions {
  /// Off, a dense gradient becomes zeros and a sparse one stores nothing, so that the parameter
  /// still takes steps.
  bool set_to_none = true;
};

namespace detail {

/// Clears one gradient. No other Variable sees a change.
void zero_grad(const Variable& parameter, const ZeroGradOptions& options);

/// Replaces what a parameter's gradient stores, if it has one, by what `write` makes of it. A
/// sparse one is coalesced first. `from` and `to` are one tensor if no one else can see the
/// gradient.
void rewrite_grad(const Variable& parameter,
                  FunctionRef<void(const Tensor& from, const Tensor& to)> write);

}  // namespace detail
}  // namespace ember
