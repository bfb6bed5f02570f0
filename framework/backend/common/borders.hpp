#pragma once

// A padded tensor, taken apart into views.

#include <vector>

#include "framework/backend/plans/padding.hpp"
#include "framework/core/tensor/tensor.hpp"

namespace ember::detail {

/// The middle of `whole` in its first `dims` dimensions, and all of it in the others.
[[nodiscard]] Tensor middle_of(Tensor whole, const PadPlan& plan, int dims);

/// One margin of one dimension, and the middle that it is made from. Both reach across the margins
/// of later dimensions, so that corners come right.
struct Border {
  enum class Side : bool { before, after };

  Border(const Tensor& whole, const PadPlan& plan, int axis, Side which);

  /// For each element of the margin, the index of the one in the middle that it repeats.
  [[nodiscard]] Tensor origins(PadPlan::Mode mode) const;

  int dim;
  Side side;
  Tensor middle;
  Tensor margin;
};

/// The borders that hold elements, in the order in which they can be filled.
[[nodiscard]] std::vector<Border> borders_of(const Tensor& whole, const PadPlan& plan);

}  // namespace ember::detail
