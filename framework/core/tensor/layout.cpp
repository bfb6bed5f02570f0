#include "framework/core/tensor/layout.hpp"

#include <algorithm>
#include <utility>

namespace ember::detail {
namespace {

bool is_empty(const Shape& shape) { return std::ranges::find(shape, 0) != shape.end(); }

void fill_row_major(const Shape& shape, Strides& strides) {
  std::int64_t stride = 1;
  for (int dim = shape.size() - 1; dim >= 0; --dim) {
    strides[dim] = stride;
    stride *= std::max<std::int64_t>(shape[dim], 1);
  }
}

}  // namespace

Layout Layout::contiguous(const Shape& shape) {
  (void)shape.numel();  // refuses a shape whose strides would overflow
  Layout layout{shape, {}, 0};
  for (int dim = 0; dim < shape.size(); ++dim) layout.strides.push_back(0);
  fill_row_major(shape, layout.strides);
  return layout;
}

bool Layout::is_contiguous() const {
  std::int64_t expected = 1;
  for (int dim = shape.size() - 1; dim >= 0; --dim) {
    if (shape[dim] != 1 && strides[dim] != expected) return is_empty(shape);
    expected *= shape[dim];
  }
  return true;
}

bool Layout::is_compact() const { return permute(dims_by_stride()).is_contiguous(); }

bool Layout::overlaps_itself() const {
  if (is_empty(shape)) return false;
  const Dims order = dims_by_stride();
  std::int64_t covered = 1;
  for (int i = order.size() - 1; i >= 0; --i) {
    const std::int64_t dim = order[i];
    if (shape[dim] > 1 && strides[dim] < covered) return true;
    covered += (shape[dim] - 1) * strides[dim];
  }
  return false;
}

std::int64_t Layout::reach() const {
  if (is_empty(shape)) return 0;
  std::int64_t last = 0;
  for (int dim = 0; dim < shape.size(); ++dim) last += (shape[dim] - 1) * strides[dim];
  return last + 1;
}

Dims Layout::dims_by_stride() const {
  Dims order;
  for (int dim = 0; dim < shape.size(); ++dim) {
    int place = order.size();
    while (place > 0 && strides[order[place - 1]] < strides[dim]) --place;
    order.insert(place, dim);
  }
  return order;
}

Layout Layout::compacted() const {
  if (is_contiguous() || overlaps_itself()) return contiguous(shape);
  const Dims order = dims_by_stride();
  const Layout sorted = contiguous(permute(order).shape);
  Layout result{shape, strides, 0};
  for (int i = 0; i < order.size(); ++i) result.strides[order[i]] = sorted.strides[i];
  return result;
}

Layout Layout::permute(const Dims& order) const {
  Layout view = *this;
  for (int dim = 0; dim < order.size(); ++dim) {
    view.shape[dim] = shape[order[dim]];
    view.strides[dim] = strides[order[dim]];
  }
  return view;
}

Layout Layout::transpose(int dim0, int dim1) const {
  Layout view = *this;
  if (dim0 != dim1) {
    std::swap(view.shape[dim0], view.shape[dim1]);
    std::swap(view.strides[dim0], view.strides[dim1]);
  }
  return view;
}

Layout Layout::slice(int dim, std::int64_t start, std::int64_t length, std::int64_t step) const {
  Layout view = *this;
  view.shape[dim] = length;
  if (!is_empty(view.shape)) view.offset += start * strides[dim];
  if (length > 1) view.strides[dim] *= step;
  return view;
}

Layout Layout::select(int dim, std::int64_t index) const {
  Layout view = slice(dim, index, 1);
  view.shape.erase(dim);
  view.strides.erase(dim);
  return view;
}

Layout Layout::unsqueeze(int dim) const {
  Layout view = *this;
  view.strides.insert(dim, dim < shape.size() ? shape[dim] * strides[dim] : 1);
  view.shape.insert(dim, 1);
  return view;
}

Layout Layout::expand(const Shape& target) const {
  Layout view{target, {}, offset};
  for (int dim = -target.size(); dim < 0; ++dim) {
    const bool kept = -dim <= shape.size() && shape[dim] == target[dim];
    view.strides.push_back(kept ? strides[dim] : 0);
  }
  return view;
}

std::optional<Layout> Layout::reshape(const Shape& target) const {
  Layout view = contiguous(target);
  view.offset = offset;
  if (is_contiguous()) return view;

  // From the back, each new dimension is cut from a run of old ones that are evenly spaced.
  int next = shape.size() - 1;
  std::int64_t stride = 1;
  std::int64_t run = 1;  // elements of the current run that are not yet given out
  for (int dim = target.size() - 1; dim >= 0; --dim) {
    for (; run % target[dim] != 0; --next) {
      if (shape[next] == 1) continue;
      if (run == 1) stride = strides[next];
      if (strides[next] != stride * run) return std::nullopt;
      run *= shape[next];
    }
    view.strides[dim] = stride;
    stride *= target[dim];
    run /= target[dim];
  }
  return view;
}

}  // namespace ember::detail
