#include "framework/autograd/variable/view_region.hpp"

#include <algorithm>

#include "framework/autograd/engine/accumulate.hpp"
#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/record.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/sparse/algebra.hpp"

namespace ember::detail {
namespace {

/// `inner` is a view of a contiguous tensor with the shape of `outer`. Gives the same elements of
/// `outer`, unless walking `inner` wraps around the end of one of its dimensions.
std::optional<Layout> composed(Layout inner, const Layout& outer) {
  if (outer.is_contiguous() || inner.shape.numel() == 0) {
    inner.offset += outer.offset;
    return inner;
  }
  Shape room = outer.shape;
  const auto translated = [&](std::int64_t distance, std::int64_t steps) {
    std::int64_t in_outer = 0;
    for (int dim = room.size() - 1; dim >= 0; --dim) {
      const std::int64_t along = dim == 0 ? distance : distance % outer.shape[dim];
      room[dim] -= along * steps;
      in_outer += along * outer.strides[dim];
      distance /= outer.shape[dim];
    }
    return in_outer;
  };
  inner.offset = outer.offset + translated(inner.offset, 1);
  for (int dim = 0; dim < inner.shape.size(); ++dim) {
    if (inner.shape[dim] > 1)
      inner.strides[dim] = translated(inner.strides[dim], inner.shape[dim] - 1);
  }
  if (std::ranges::any_of(room, [](std::int64_t left) { return left < 1; })) return std::nullopt;
  return inner;
}

/// Without the repeats that `expand` made.
Layout unexpanded(Layout layout) {
  for (int dim = 0; dim < layout.shape.size(); ++dim) {
    if (layout.strides[dim] == 0 && layout.shape[dim] > 1) layout.shape[dim] = 1;
  }
  return layout;
}

/// Adds to a region whose elements may share addresses, as the windows of `unfold` do. Each pass
/// takes slices that lie far enough apart.
void add_in_passes(const Tensor& region, const Tensor& values) {
  const Dims order = region.layout().dims_by_stride();
  std::int64_t covered = 1;
  for (int i = order.size() - 1; i >= 0; --i) {
    const auto dim = static_cast<int>(order[i]);
    const std::int64_t extent = region.size(dim);
    if (extent > 1 && region.stride(dim) < covered) {
      const std::int64_t passes = std::min(ceil_div(covered, region.stride(dim)), extent);
      for (std::int64_t pass = 0; pass < passes; ++pass) {
        const auto part = [&](const Tensor& all) {
          return all.view(all.layout().slice(dim, pass, ceil_div(extent - pass, passes), passes));
        };
        add_in_passes(part(region), part(values));
      }
      return;
    }
    covered += (extent - 1) * region.stride(dim);
  }
  map_into(region, Map::add, {region, values});
}

/// The same for the part `region` of `total`. 16-bit floats are rounded once.
void add_overlapping(const Tensor& total, const Layout& region, const Tensor& values) {
  const DType wide = widened(total.dtype());
  if (wide == total.dtype()) return add_in_passes(total.view(region), values);
  const Tensor sums = Tensor::empty_strided(total.layout(), wide, total.device());
  copy_into(total, sums);
  add_in_passes(sums.view(region), values);
  copy_into(sums, total);
}

}  // namespace

ViewRegion::ViewRegion(const State& view)
    : base_(view.base->value.tensor.layout()), view_(view.value.tensor.layout()) {
  view_.offset = view.value.tensor.numel() == 0 ? 0 : view_.offset - base_.offset;
  base_.offset = 0;
  // Gradients are contiguous, also where the base is permuted.
  if (!base_.is_compact()) return;
  const Layout plain = Layout::contiguous(base_.shape);
  const auto in_plain =
      base_.is_contiguous() ? view_ : composed(view_, plain.permute(base_.dims_by_stride()));
  if (in_plain) *this = ViewRegion(plain, *in_plain);
}

std::optional<ViewRegion> ViewRegion::within(const ViewRegion& outer) const {
  const auto view = base_.is_contiguous() ? composed(view_, outer.view_) : std::nullopt;
  if (!view || unexpanded(*view).overlaps_itself()) return std::nullopt;
  return ViewRegion(outer.base_, *view);
}

Tensor ViewRegion::blank(const Variable& like) const {
  return Tensor::empty_strided(base_, like.dtype(), like.device());
}

Tensor ViewRegion::writable(const Variable& whole) const {
  if (base_.is_contiguous() && is_sole_owner(whole)) return value_of(whole).tensor;
  Tensor copy = blank(whole);
  copy_into(value_of(whole).tensor, copy);
  return copy;
}

Variable ViewRegion::view_of(const Variable& whole) const {
  const Tensor& source = value_of(whole).tensor;
  if (const auto layout = base_.is_contiguous() ? composed(view_, source.layout()) : std::nullopt) {
    Variable part = as_view_of(whole, source.view(*layout));
    link_to_base(part, whole);
    return part;
  }
  const Tensor copy = blank(whole);
  copy_into(source, copy);
  return as_view_of(whole, copy.view(view_));
}

Variable ViewRegion::as_view_of(const Variable& whole, const Tensor& part) const {
  Variable view(part);
  record_results<Variable>("view", {&view, 1}, Aliasing::allow,
                           ViewDerivative(whole, [*this](const Shape&) { return *this; }));
  return view;
}

Variable ViewRegion::added_to(const Variable& whole, const Variable& part) const {
  // An expanded view shows an element many times, and those add up.
  const Layout distinct = unexpanded(view_);
  const Tensor total = whole.defined() ? writable(whole) : blank(part);
  if (!whole.defined()) fill(total, 0);
  const Tensor region = total.view(distinct);
  const bool overlaps = distinct.overlaps_itself();
  if (part.is_sparse() && distinct.shape == view_.shape && !overlaps) {
    add_into(region, value_of(part).sparse());
  } else {
    const Tensor given = value_of(densify(part)).tensor;
    const Tensor values = distinct.shape == view_.shape ? given : summed_to(given, distinct.shape);
    if (overlaps) {
      add_overlapping(total, distinct, values);
    } else if (whole.defined()) {
      map_into(region, Map::add, {region, values});
    } else {
      copy_into(values, region);
    }
  }
  Variable result(total);
  record_results<Variable>("view_backward", {&result, 1}, Aliasing::allow,
                           wrt(whole, identity_rule),
                           wrt(part, [*this](const Variable& g) { return view_of(g); }));
  return result;
}

Variable ViewRegion::cleared(const Variable& whole) const {
  Variable rest(writable(whole));
  fill(value_of(rest).tensor.view(view_), 0);
  record_results<Variable>("overwrite_backward", {&rest, 1}, Aliasing::allow,
                           wrt(whole, [*this](const Variable& g) { return cleared(g); }));
  return rest;
}

}  // namespace ember::detail
