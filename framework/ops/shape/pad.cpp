#include "framework/ops/pad.hpp"

#include <algorithm>

#include "framework/autograd/record.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/error_context.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/indexing/index_primitives.hpp"
#include "framework/ops/views.hpp"

namespace ember {

using namespace detail;

namespace {

using V = const Variable&;

/// With rows up to this long, one contiguous fill of everything costs less than a strided one for
/// each end of the rows.
constexpr std::int64_t short_row_bytes = 1024;

/// How many elements lie before and after the middle, in each dimension.
struct Margins {
  Dims before;
  Dims after;

  /// The middle of `whole` in its first `dims` dimensions, and all of it in the others.
  [[nodiscard]] Tensor middle(Tensor whole, int dims) const {
    for (int dim = 0; dim < dims; ++dim)
      whole = whole.narrow(dim, before[dim], whole.size(dim) - before[dim] - after[dim]);
    return whole;
  }
};

enum class Side : bool { before, after };

/// One margin of one dimension, and the middle that it is made from. Both reach across the margins
/// of later dimensions, so that corners come right.
struct Border {
  Border(const Tensor& whole, const Margins& margins, int axis, Side which)
      : dim(axis), side(which), middle(margins.middle(whole, dim + 1)) {
    const Tensor band = margins.middle(whole, dim);
    margin = side == Side::before
                 ? band.narrow(dim, 0, margins.before[dim])
                 : band.narrow(dim, band.size(dim) - margins.after[dim], margins.after[dim]);
  }

  /// For each element of the margin, the index of the one in the middle that it repeats.
  [[nodiscard]] Tensor origins(PadMode mode) const {
    const std::int64_t width = margin.size(dim);
    const std::int64_t extent = middle.size(dim);
    const bool first = side == Side::before;
    const Tensor line = Tensor::empty({width}, DType::int64, margin.device());
    Backend& backend = backend_for(line);
    if (mode == PadMode::reflect) backend.arange(first ? width : extent - 2, -1, line);
    if (mode == PadMode::replicate) backend.arange(first ? 0 : extent - 1, 0, line);
    if (mode == PadMode::circular) backend.arange(first ? extent - width : 0, 1, line);
    return value_of(IndexedElements::slices(margin.shape(), dim, Variable(line)).index).tensor;
  }

  int dim;
  Side side;
  Tensor middle;
  Tensor margin;
};

/// The borders that hold elements, in the order in which they can be filled.
std::vector<Border> borders_of(const Tensor& whole, const Margins& margins) {
  std::vector<Border> borders;
  for (int dim = whole.dim() - 1; dim >= 0; --dim) {
    if (margins.before[dim] > 0) borders.emplace_back(whole, margins, dim, Side::before);
    if (margins.after[dim] > 0) borders.emplace_back(whole, margins, dim, Side::after);
  }
  return borders;
}

Variable cropped(Variable x, const Margins& margins) {
  for (int dim = 0; dim < x.dim(); ++dim) {
    const std::int64_t cut = margins.before[dim] + margins.after[dim];
    if (cut > 0) x = narrow(x, dim, margins.before[dim], x.size(dim) - cut);
  }
  return x;
}

Variable extended(V x, const Margins& margins, const PadOptions& options);

/// The transpose of `extended`: the middle, with each margin added to where it came from.
Variable folded(V g, const Margins& margins, PadMode mode) {
  if (mode == PadMode::constant) return cropped(g, margins);
  const Tensor whole = copied(value_of(g).tensor);
  std::vector<Border> borders = borders_of(whole, margins);
  std::ranges::reverse(borders);
  for (const Border& border : borders) {
    backend_for(whole).scatter(Scatter::add, border.margin, border.dim, border.origins(mode),
                               border.middle);
  }
  return record("pad_backward", Variable(margins.middle(whole, whole.dim())),
                wrt(g, extended, margins, PadOptions{.mode = mode}));
}

Variable extended(V x, const Margins& margins, const PadOptions& options) {
  Shape shape = x.shape();
  for (int dim = 0; dim < x.dim(); ++dim) shape[dim] += margins.before[dim] + margins.after[dim];
  const Tensor whole =
      with_error_context("pad", [&] { return Tensor::empty(shape, x.dtype(), x.device()); });
  std::vector<Border> borders = borders_of(whole, margins);
  if (options.mode == PadMode::constant && !borders.empty() &&
      borders.front().dim == whole.dim() - 1 && shape[-1] * size_of(x.dtype()) <= short_row_bytes) {
    fill(whole, options.value);
    borders.clear();
  }
  copy_into(value_of(x).tensor, margins.middle(whole, whole.dim()));
  for (const Border& border : borders) {
    if (options.mode == PadMode::constant) {
      fill(border.margin, options.value);
    } else {
      backend_for(whole).gather(border.middle, border.dim, border.origins(options.mode),
                                border.margin);
    }
  }
  return record("pad", Variable(whole), wrt(x, folded, margins, options.mode));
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
  Margins added{none, none};
  Margins removed{none, none};
  for (std::size_t i = 0; i < amounts.size(); i += 2) {
    const int dim = shape.size() - 1 - static_cast<int>(i / 2);
    check_amounts(shape, dim, amounts[i], amounts[i + 1], options.mode);
    (amounts[i] < 0 ? removed : added).before[dim] = std::abs(amounts[i]);
    (amounts[i + 1] < 0 ? removed : added).after[dim] = std::abs(amounts[i + 1]);
  }
  if (crops_first(options.mode)) return extended(cropped(x, removed), added, options);
  return cropped(extended(x, added, options), removed).contiguous();
}

}  // namespace ember
