#include "framework/ops/views.hpp"

#include <algorithm>

#include "framework/autograd/autocast/policy.hpp"
#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/record.hpp"
#include "framework/autograd/variable/view_region.hpp"
#include "framework/core/error_context.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/sparse/sparse_forms.hpp"

namespace ember {

using namespace detail;

namespace {

/// Replaces a -1 by what the other extents leave.
Shape completed(const char* operation, Shape shape, const Shape& from) {
  const Shape given = shape;
  const std::int64_t count = from.numel();
  std::int64_t* open = std::ranges::find(shape, -1);
  if (open != shape.end()) *open = 1;
  if (std::ranges::any_of(shape, [](std::int64_t extent) { return extent < 0; })) {
    fail("{}: shape {} may have one -1 and no other negative extent", operation, given);
  }
  const std::int64_t known = with_error_context(operation, [&] { return shape.numel(); });
  if (open != shape.end() && known > 0) *open = count / known;
  if (shape.numel() != count || (open != shape.end() && known == 0)) {
    fail("{}: the {} elements of shape {} do not determine or fill shape {}", operation, count,
         from, given);
  }
  return shape;
}

/// A view with the same elements in the same order.
Variable reshaped_view(const char* operation, const Variable& x, const Layout& layout) {
  const ProfileOperation profiled(operation);
  const auto locate = [to = layout.shape](const Shape& from) {
    return ViewRegion(Layout::contiguous(from), Layout::contiguous(to));
  };
  const auto undo = [shape = x.shape()](const Variable& g) { return reshape(g, shape); };
  return record_view(operation, x, layout, ViewDerivative(x, locate, undo));
}

/// A view of the elements that `cut` picks from a layout. If that is all of them, `undo` gives the
/// gradient.
template <class Cut, class Undo = std::nullptr_t>
Variable cut_view(const char* operation, const Variable& x, Cut cut, Undo undo = {}) {
  const auto locate = [cut](const Shape& shape) {
    const Layout whole = Layout::contiguous(shape);
    return ViewRegion(whole, cut(whole));
  };
  return record_view(operation, x, cut(value_of(x).tensor.layout()),
                     ViewDerivative(x, locate, undo));
}

template <class Cut>
Variable partial_view(const char* operation, const Variable& x, Cut cut) {
  const ProfileOperation profiled(operation);
  return cut_view(operation, x, cut);
}

int sliced_dim(const char* operation, const Variable& x, std::int64_t dim) {
  if (dense(operation, x).dim() == 0)
    fail("{}: a 0-d Variable has no dimension to cut; item() reads its value", operation);
  return wrap_dim(operation, dim, x.shape());
}

Variable squeezed(const Variable& x, DimSet dims) {
  Layout layout = value_of(x).tensor.layout();
  for (int dim = x.dim() - 1; dim >= 0; --dim) {
    if (dims.contains(dim) && layout.shape[dim] == 1) layout = layout.select(dim, 0);
  }
  return reshaped_view("squeeze", x, layout);
}

}  // namespace

Variable reshape(const Variable& x, const Shape& shape) {
  const Tensor& tensor = dense("reshape", x);
  const auto layout = tensor.layout().reshape(completed("reshape", shape, tensor.shape()));
  return layout ? reshaped_view("reshape", x, *layout) : reshape(x.clone(), shape);
}

Variable view(const Variable& x, const Shape& shape) {
  const Tensor& tensor = dense("view", x);
  const auto layout = tensor.layout().reshape(completed("view", shape, tensor.shape()));
  if (!layout)
    fail("view: shape {} with strides {} cannot be seen as {} without a copy; use reshape",
         tensor.shape(), tensor.strides(), shape);
  return reshaped_view("view", x, *layout);
}

Variable flatten(const Variable& x, std::int64_t start_dim, std::int64_t end_dim) {
  const Shape& shape = dense("flatten", x).shape();
  const int first = wrap_dim("flatten", start_dim, shape);
  const int last = std::min(wrap_dim("flatten", end_dim, shape) + 1, shape.size());
  if (first >= last && !shape.empty())
    fail("flatten: start_dim {} comes after end_dim {} in shape {}", start_dim, end_dim, shape);
  return reshape(x, join(join(shape.slice(0, first), {shape.slice(first, last).numel()}),
                         shape.slice(last, shape.size())));
}

Variable unflatten(const Variable& x, std::int64_t dim, const Shape& sizes) {
  const int axis = sliced_dim("unflatten", x, dim);
  if (sizes.empty()) fail("unflatten: expected at least one size, but got none");
  const Shape shape = x.shape();
  const Shape parts = completed("unflatten", sizes, {shape[axis]});
  return view(x, with_error_context("unflatten", [&] {
                return join(join(shape.slice(0, axis), parts), shape.slice(axis + 1, shape.size()));
              }));
}

Variable squeeze(const Variable& x) { return squeezed(x, DimSet::all(dense("squeeze", x).dim())); }

Variable squeeze(const Variable& x, const Dims& dims) {
  return squeezed(x, DimSet("squeeze", dims, dense("squeeze", x).shape()));
}

Variable unsqueeze(const Variable& x, std::int64_t dim) {
  const Layout& layout = dense("unsqueeze", x).layout();
  const int axis = wrap_dim("unsqueeze", dim, layout.shape, 1);
  return reshaped_view("unsqueeze", x,
                       with_error_context("unsqueeze", [&] { return layout.unsqueeze(axis); }));
}

Variable expand(const Variable& x, const Shape& shape) {
  const ProfileOperation profiled("expand");
  const Shape& from = dense("expand", x).shape();
  Shape target = shape;
  for (int dim = -std::min(from.size(), shape.size()); dim < 0; ++dim) {
    if (target[dim] == -1) target[dim] = from[dim];
  }
  if (!broadcasts_to(from, target)) fail("expand: shape {} does not broadcast to {}", from, shape);
  with_error_context("expand",
                     [&] { return target.numel(); });  // refuses negative and overflowing extents
  return broadcast_to(x, target);
}

Variables meshgrid(const Variables& tensors, const MeshgridOptions& options) {
  if (tensors.empty() || tensors.size() > max_rank)
    fail("meshgrid: expected from 1 to {} Variables, but got {}", max_rank, tensors.size());
  const Tensor& first = dense("meshgrid", tensors.front());
  if (std::ranges::any_of(
          tensors, [&](const Variable& x) { return autocast_promotes(tensors.front(), x); })) {
    Variables promoted;
    for (const Variable& x : tensors) promoted.push_back(x.to(autocast_wide(x.dtype())));
    return meshgrid(promoted, options);
  }
  Shape shape;
  for (const Variable& x : tensors) {
    check_same_device("meshgrid", first, dense("meshgrid", x));
    if (x.dim() > 1 || x.dtype() != first.dtype()) {
      fail("meshgrid: Variable {} must be 1-D and {} like the first, but is {} of shape {}",
           shape.size(), first.dtype(), x.dtype(), x.shape());
    }
    shape.push_back(x.numel());
  }
  const bool swaps = options.indexing == GridIndexing::xy && shape.size() > 1;
  if (swaps) std::swap(shape[0], shape[1]);
  Variables grids;
  for (int i = 0; i < shape.size(); ++i) {
    Shape line = DimSet::all(shape.size()).reduce(shape, true);
    line[swaps && i < 2 ? 1 - i : i] = tensors[i].numel();
    grids.push_back(expand(view(tensors[i], line), shape));
  }
  return grids;
}

Variable permute(const Variable& x, const Dims& dims) {
  const ProfileOperation profiled("permute");
  const Shape shape = is_sparse(x) ? x.shape() : dense("permute", x).shape();
  if (dims.size() != x.dim())
    fail("permute: {} does not name each dimension of shape {} once", dims, shape);
  (void)DimSet("permute", dims, shape);
  Dims order = dims;
  Dims inverse = dims;
  for (int dim = 0; dim < dims.size(); ++dim) {
    order[dim] = wrap_dim("permute", dims[dim], shape);
    inverse[order[dim]] = dim;
  }
  if (x.is_sparse()) return sparse_permute(x, order);
  return cut_view(
      "permute", x, [order](const Layout& layout) { return layout.permute(order); },
      [inverse](const Variable& g) { return permute(g, inverse); });
}

Variable transpose(const Variable& x, std::int64_t dim0, std::int64_t dim1) {
  const ProfileOperation profiled("transpose");
  if (is_sparse(x)) {
    Dims order;
    for (int dim = 0; dim < x.dim(); ++dim) order.push_back(dim);
    std::swap(order[wrap_dim("transpose", dim0, x.shape())],
              order[wrap_dim("transpose", dim1, x.shape())]);
    return sparse_permute(x, order);
  }
  const Shape& shape = dense("transpose", x).shape();
  const int first = wrap_dim("transpose", dim0, shape);
  const int second = wrap_dim("transpose", dim1, shape);
  return cut_view(
      "transpose", x, [=](const Layout& layout) { return layout.transpose(first, second); },
      [=](const Variable& g) { return transpose(g, first, second); });
}

Variable movedim(const Variable& x, const Dims& source, const Dims& destination) {
  const Shape shape = is_sparse(x) ? x.shape() : dense("movedim", x).shape();
  if (source.size() != destination.size()) {
    fail("movedim: expected a destination for each of the dimensions {}, but got {}", source,
         destination);
  }
  const DimSet moved("movedim", source, shape);
  const DimSet taken("movedim", destination, shape);
  Dims order;
  for (int dim = 0, next = 0; dim < shape.size(); ++dim) {
    while (moved.contains(next)) ++next;
    order.push_back(taken.contains(dim) ? 0 : next++);
  }
  for (int i = 0; i < source.size() && !shape.empty(); ++i) order[destination[i]] = source[i];
  return permute(x, order);
}

Variable select(const Variable& x, std::int64_t dim, std::int64_t index) {
  const int axis = sliced_dim("select", x, dim);
  const std::int64_t extent = x.size(axis);
  if (index < -extent || index >= extent)
    fail("select: index {} is outside dimension {} of shape {}", index, dim, x.shape());
  return partial_view("select", x,
                      [axis, at = index < 0 ? index + extent : index](const Layout& layout) {
                        return layout.select(axis, at);
                      });
}

Variable slice(const Variable& x, std::int64_t dim, std::optional<std::int64_t> start,
               std::optional<std::int64_t> end, std::int64_t step) {
  const int axis = sliced_dim("slice", x, dim);
  if (step < 1) fail("slice: step must be positive, but is {}", step);
  const std::int64_t extent = x.size(axis);
  const auto clipped = [extent](std::int64_t bound) {
    return std::clamp<std::int64_t>(bound < 0 ? bound + extent : bound, 0, extent);
  };
  const std::int64_t first = clipped(start.value_or(0));
  const std::int64_t length =
      ceil_div(std::max<std::int64_t>(clipped(end.value_or(extent)) - first, 0), step);
  return partial_view(
      "slice", x, [=](const Layout& layout) { return layout.slice(axis, first, length, step); });
}

Variable narrow(const Variable& x, std::int64_t dim, std::int64_t start, std::int64_t length) {
  const std::int64_t extent = x.size(sliced_dim("narrow", x, dim));
  const std::int64_t first = start < 0 ? start + extent : start;
  if (first < 0 || first > extent || length < 0 || length > extent - first) {
    fail("narrow: {} slices from {} on do not fit in dimension {} of shape {}", length, start, dim,
         x.shape());
  }
  return slice(x, dim, first, first + length);
}

Variable diagonal(const Variable& x, std::int64_t offset, std::int64_t dim1, std::int64_t dim2) {
  const Shape& shape = dense("diagonal", x).shape();
  const int rows = wrap_dim("diagonal", dim1, shape);
  const int columns = wrap_dim("diagonal", dim2, shape);
  if (rows == columns)
    fail("diagonal: dimensions {} and {} of shape {} must differ", dim1, dim2, shape);
  const std::int64_t shift = std::clamp(offset, -shape[rows], shape[columns]);
  const std::int64_t top = std::max<std::int64_t>(-shift, 0);
  const std::int64_t left = std::max<std::int64_t>(shift, 0);
  const std::int64_t length = std::min(shape[rows] - top, shape[columns] - left);
  return partial_view("diagonal", x, [=](const Layout& layout) {
    Layout line = layout.slice(rows, top, length).slice(columns, left, length);
    for (const int dim : {std::max(rows, columns), std::min(rows, columns)}) {
      line.shape.erase(dim);
      line.strides.erase(dim);
    }
    line.shape.push_back(length);
    line.strides.push_back(layout.strides[rows] + layout.strides[columns]);
    return line;
  });
}

Variable unfold(const Variable& x, std::int64_t dimension, std::int64_t size, std::int64_t step) {
  const int axis = wrap_dim("unfold", dimension, dense("unfold", x).shape());
  const std::int64_t extent = x.dim() == 0 ? 1 : x.size(axis);
  if (size < 0 || size > extent)
    fail("unfold: size must be from 0 to the extent {}, but is {}", extent, size);
  if (step < 1) fail("unfold: step must be positive, but is {}", step);
  if (x.dim() == 0) return narrow(unsqueeze(x, 0), 0, 0, size);
  const std::int64_t count = (extent - size) / step + 1;
  return with_error_context("unfold", [&] {
    return partial_view("unfold", x, [=](const Layout& layout) {
      Layout windows = layout.slice(axis, 0, count, step);
      windows.shape.push_back(size);
      windows.strides.push_back(layout.strides[axis]);
      return windows;
    });
  });
}

}  // namespace ember
