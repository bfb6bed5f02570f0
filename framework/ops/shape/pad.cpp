#include "framework/ops/pad.hpp"

#include <algorithm>

#include "framework/autograd/record.hpp"
#include "framework/backend/common/borders.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/error_context.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/views.hpp"

namespace ember {

using namespace detail;

namespace {

using V = const Variable&;

Variable cropped(Variable x, const PadPlan& margins) {
  for (int dim = 0; dim < x.dim(); ++dim) {
    const std::int64_t cut = margins.before[dim] + margins.after[dim];
    if (cut > 0) x = narrow(x, dim, margins.before[dim], x.size(dim) - cut);
  }
  return x;
}

Variable extended(V x, const PadPlan& plan);

/// The transpose of `extended`: the middle, with each margin added to where it came from.
Variable folded(V g, const PadPlan& plan) {
  if (plan.mode == PadPlan::Mode::constant) return cropped(g, plan);
  const Tensor whole = copied(value_of(g).tensor);
  std::vector<Border> borders = borders_of(whole, plan);
  std::ranges::reverse(borders);
  for (const Border& border : borders) {
    backend_for(whole).scatter(Scatter::add, border.margin, border.dim, border.origins(plan.mode),
                               border.middle);
  }
  return record("pad_backward", Variable(middle_of(whole, plan, whole.dim())),
                wrt(g, extended, plan));
}

Variable extended(V x, const PadPlan& plan) {
  Shape shape = x.shape();
  for (int dim = 0; dim < x.dim(); ++dim) shape[dim] += plan.before[dim] + plan.after[dim];
  const Tensor whole =
      with_error_context("pad", [&] { return Tensor::empty(shape, x.dtype(), x.device()); });
  backend_for(whole).pad(plan, value_of(x).tensor, whole);
  return record("pad", Variable(whole), wrt(x, folded, plan));
}

/// As in PyTorch, only reflecting and replicating see the elements that negative amounts take away.
bool crops_first(PadMode mode) { return mode == PadMode::constant || mode == PadMode::circular; }

/// Far beyond any memory, and small enough that sums of amounts do not overflow.
constexpr std::int64_t largest_amount = INT64_MAX / 4;

void check_amounts(const Shape& shape, int dim, std::int64_t before, std::int64_t after,
                   PadMode mode) {
  const auto refuse = [&](const char* reason) {
    fail("pad: cannot pad dimension {} of shape {} by {} and {}: {}", dim, shape, before, after,
         reason);
  };
  const auto [least, most] = std::minmax(before, after);
  if (least < -largest_amount || most > largest_amount) refuse("that is too much");
  const std::int64_t extent = shape[dim] + (crops_first(mode) ? std::min<std::int64_t>(before, 0) +
                                                                    std::min<std::int64_t>(after, 0)
                                                              : 0);
  if (extent < 0 || shape[dim] + before + after < 0) refuse("that takes away more than there is");
  if (most <= 0) return;
  if (mode == PadMode::reflect && most >= extent)
    refuse("a reflection must be shorter than the dimension");
  if (mode == PadMode::replicate && extent == 0) refuse("there is nothing to replicate");
  if (mode == PadMode::circular && most > extent) refuse("it would wrap around more than once");
}

}  // namespace

Variable pad(const Variable& x, const std::vector<std::int64_t>& amounts,
             const PadOptions& options) {
  const ProfileOperation profiled("pad");
  const Shape& shape = dense("pad", x).shape();
  if (amounts.size() % 2 != 0 || std::ssize(amounts) / 2 > shape.size()) {
    fail(
        "pad: expected a pair of amounts for each of the last dimensions of shape {}, but got {} "
        "amounts",
        shape, amounts.size());
  }
  if (options.mode != PadMode::constant && options.value.to<bool>())
    fail("pad: only the constant mode takes a value, but got {}", options.value);
  if (!options.value.fits(x.dtype()))
    fail("pad: {} is outside the range of {}", options.value, x.dtype());

  const Dims none(std::vector<std::int64_t>(shape.size(), 0));
  PadPlan added{none, none, static_cast<PadPlan::Mode>(options.mode), options.value};
  PadPlan removed{none, none};
  for (std::size_t i = 0; i < amounts.size(); i += 2) {
    const int dim = shape.size() - 1 - static_cast<int>(i / 2);
    check_amounts(shape, dim, amounts[i], amounts[i + 1], options.mode);
    (amounts[i] < 0 ? removed : added).before[dim] = std::abs(amounts[i]);
    (amounts[i + 1] < 0 ? removed : added).after[dim] = std::abs(amounts[i + 1]);
  }
  if (crops_first(options.mode)) return extended(cropped(x, removed), added);
  return cropped(extended(x, added), removed).contiguous();
}

}  // namespace ember
