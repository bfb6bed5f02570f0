#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "framework/autograd/tape/recorder.hpp"

namespace ember::detail {

/// Which elements of its base a view shows, however many views lie between them. It applies to any
/// Variable of the base's shape, gradients in particular. All its operations are differentiable,
/// and cost the region alone where the caller is the sole owner of a contiguous `whole`.
class ViewRegion {
 public:
  explicit ViewRegion(const State& view);
  /// The view's offset counts from the base's first element.
  ViewRegion(const Layout& base, const Layout& view) : base_(base), view_(view) {}

  [[nodiscard]] std::int64_t base_numel() const { return base_.shape.numel(); }
  /// As a region of the base of `outer`, whose view is this one's base, if strides can express it.
  [[nodiscard]] std::optional<ViewRegion> within(const ViewRegion& outer) const;

  /// The elements in the region.
  [[nodiscard]] Variable view_of(const Variable& whole) const;
  /// `part`, recorded as those elements.
  [[nodiscard]] Variable as_view_of(const Variable& whole, const Tensor& part) const;
  /// `whole` with `part` added in the region. An undefined one is zeros.
  [[nodiscard]] Variable added_to(const Variable& whole, const Variable& part) const;
  /// `whole` with zeros in the region.
  [[nodiscard]] Variable cleared(const Variable& whole) const;

  /// The elements of `whole` with the base's strides, free to be overwritten.
  [[nodiscard]] Tensor writable(const Variable& whole) const;
  /// The region of such elements.
  [[nodiscard]] Tensor in(const Tensor& elements) const { return elements.view(view_); }

 private:
  /// Uninitialised, with the base's strides.
  [[nodiscard]] Tensor blank(const Variable& like) const;

  Layout base_;
  Layout view_;
};

/// The rule of a view. The engine asks it for the region, so that a gradient costs no more than the
/// view.
struct ViewRule : Rule {
  [[nodiscard]] virtual ViewRegion region(const Shape& input) const = 0;
  /// Whether `apply` only makes a view of the gradient.
  bool rearranges = false;
};

/// As `wrt`, for a view of `x` whose region `locate(shape of x)` gives. One that shows every
/// element once also has a rule to `undo` it.
template <class Locate, class Undo = std::nullptr_t>
class ViewDerivative {
 public:
  ViewDerivative(const Variable& x, Locate locate, Undo undo = {})
      : x_(x), locate_(locate), undo_(undo) {}

  [[nodiscard]] std::span<const Variable> inputs() const { return {&x_, 1}; }
  [[nodiscard]] bool is_wanted() const { return x_.requires_grad(); }

  template <class Gradient>
  void add_to(Recorder& recorder) const {
    recorder.add_rule(make_ref<Own>(locate_, undo_), inputs());
  }

 private:
  struct Own final : ViewRule {
    Own(const Locate& locating, const Undo& undoing) : locate(locating), undo(undoing) {
      is_view = true;
      rearranges = !std::is_null_pointer_v<Undo>;
    }
    [[nodiscard]] ViewRegion region(const Shape& input) const override { return locate(input); }
    void apply([[maybe_unused]] const RuleCall& call) const override {
      if constexpr (!std::is_null_pointer_v<Undo>) call.results[0] = undo(call.gradients[0]);
    }

    Locate locate;
    Undo undo;
  };

  const Variable& x_;
  Locate locate_;
  Undo undo_;
};

}  // namespace ember::detail
