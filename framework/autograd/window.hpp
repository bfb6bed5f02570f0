#pragma once

#include "framework/autograd/variable.hpp"

namespace ember::detail {

/// Which elements of its base a view shows, however many views lie between them. It applies to any
/// Variable of the base's shape, gradients in particular. All its operations are differentiable.
class Window {
 public:
  explicit Window(const State& view);
  /// The view's offset counts from the base's first element.
  Window(const Layout& base, const Layout& view) : base_(base), view_(view) {}

  /// The elements in the window.
  [[nodiscard]] Variable view_of(const Variable& whole) const;
  /// Zeros, with `part` in the window.
  [[nodiscard]] Variable embed(const Variable& part) const;
  /// A copy with zeros in the window.
  [[nodiscard]] Variable cleared(const Variable& whole) const;

 private:
  /// Uninitialised, with the base's strides.
  [[nodiscard]] Tensor blank(const Variable& like) const;

  Layout base_;
  Layout view_;
};

}  // namespace ember::detail
