#include "framework/ops/places.hpp"

#include <algorithm>

#include "framework/autograd/record.hpp"
#include "framework/backend/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/lookup.hpp"

namespace ember::detail {
namespace {

using V = const Variable&;

/// Narrower rows are better served element by element.
constexpr std::int64_t narrowest_row = 8;

/// A tensor without the repeats that `expand` made.
Tensor unexpanded(const Tensor& tensor) {
  Layout layout = tensor.layout();
  for (int dim = 0; dim < tensor.dim(); ++dim) {
    if (layout.strides[dim] == 0) layout.shape[dim] = std::min<std::int64_t>(layout.shape[dim], 1);
  }
  return tensor.view(layout);
}

/// A 1-D tensor as `shape`, along one axis and repeated along the others.
Tensor spread(const Tensor& line, const Shape& shape, int axis) {
  Layout layout = Layout::contiguous(shape);
  std::ranges::fill(layout.strides, 0);
  layout.strides[axis] = line.stride(0);
  layout.offset = line.layout().offset;
  return line.view(layout);
}

Tensor as_rows(const Tensor& tensor) {
  return reshaped(tensor, {tensor.size(0), tensor.numel() / tensor.size(0)});
}

/// The row numbers, if the places are whole rows of a contiguous table; else undefined.
Tensor whole_rows(const Places& places, const Tensor& table) {
  const Tensor& index = value_of(places.index).tensor;
  if (places.axis != 0 || index.numel() == 0 || !table.is_contiguous()) return {};
  const Tensor ids = unexpanded(index);
  const std::int64_t width = index.numel() / index.size(0);
  const bool fits = width >= narrowest_row && width == table.numel() / table.size(0) &&
                    ids.numel() == index.size(0) && ids.size(0) == index.size(0);
  return fits ? reshaped(packed(ids), {ids.numel()}) : Tensor();
}

void add_at(const Places& places, const Tensor& values, const Tensor& table) {
  Backend& backend = backend_for(table);
  const bool wide = table.dtype() == DType::float32 || table.dtype() == DType::float64;
  const Tensor rows = wide ? whole_rows(places, table) : Tensor();
  if (!rows.defined()) {
    backend.scatter(Scatter::add, values, places.axis, value_of(places.index).tensor, table);
    return;
  }
  const Groups groups = backend.group(rows.unsqueeze(0), {table.size(0)}, skip_nothing);
  const Tensor matrix = as_rows(table);
  const Tensor sums =
      Tensor::empty({groups.offsets.numel(), matrix.size(1)}, table.dtype(), table.device());
  backend.gather_reduce({.offsets = groups.offsets, .slots = rows.numel(), .order = groups.order},
                        as_rows(values), sums);
  backend.add_rows(sums, groups.keys.select(0, 0), matrix);
}

Variable gradient_of_values(V g, int axis, V index) {
  return Places{axis, index}.read("gather", g);
}

/// Adds `values` to `start`, which holds the elements of `table`. An undefined table is zeros.
Variable added_to(const char* operation, const Places& places, Tensor start, V table, V values) {
  add_at(places, value_of(values).tensor, start);
  return record(operation, Variable(std::move(start)), wrt(table, [](V g) { return g; }),
                wrt(values, gradient_of_values, places.axis, places.index));
}

/// Which values stay when all are assigned in order: bool, broadcasting to the index's shape.
Variable survivors(const Tensor& full_index, int axis, std::int64_t extent) {
  Shape shape = unexpanded(full_index).shape();
  shape[axis] = full_index.size(axis);
  const Tensor index = unexpanded(full_index).expand(shape);
  const Tensor turns = spread(counting(shape[axis], index.device()), shape, axis);
  shape[axis] = extent;
  const Tensor last = Tensor::empty(shape, DType::int64, index.device());
  const Tensor winners = index.empty_like(DType::int64);
  backend_for(index).scatter(Scatter::assign, turns, axis, index, last);
  backend_for(index).gather(last, axis, index, winners);
  return Variable(winners) == Variable(turns);
}

}  // namespace

Places Places::slices(Shape table, int axis, const Variable& ids) {
  table[axis] = ids.numel();
  return {axis, Variable(spread(reshaped(value_of(ids).tensor, {ids.numel()}), table, axis))};
}

Variable Places::read(const char* operation, const Variable& table) const {
  const Tensor& source = value_of(table).tensor;
  Tensor result;
  if (const Tensor rows = whole_rows(*this, source); rows.defined()) {
    result = reshaped(take_rows(as_rows(source), rows), index.shape());
  } else {
    result = Tensor::empty(index.shape(), source.dtype(), source.device());
    backend_for(source).gather(source, axis, value_of(index).tensor, result);
  }
  const auto rule = [along = axis, shape = table.shape()](V g, V picks) {
    return added_to("scatter_add", {along, picks}, filled(shape, 0, g.dtype(), g.device()), {}, g);
  };
  return record(operation, Variable(std::move(result)), wrt(table, rule, index));
}

Variable Places::assigned(const char* operation, const Variable& table,
                          const Variable& values) const {
  Tensor result = copied(value_of(table).tensor);
  backend_for(result).scatter(Scatter::assign, value_of(values).tensor, axis,
                              value_of(index).tensor, result);
  const auto of_table = [along = axis](V g, V picks) {
    const Variable zero(filled({}, 0, g.dtype(), g.device()).expand(picks.shape()));
    return Places{along, picks}.assigned("scatter", g, zero);
  };
  const auto of_values = [along = axis](V g, V picks) {
    return where(survivors(value_of(picks).tensor, along, g.size(along)),
                 gradient_of_values(g, along, picks), 0);
  };
  return record(operation, Variable(std::move(result)), wrt(table, of_table, index),
                wrt(values, of_values, index));
}

Variable Places::added(const char* operation, const Variable& table, const Variable& values) const {
  return added_to(operation, *this, copied(value_of(table).tensor), table, values);
}

Variable checked_indices(const char* operation, const Variable& indices, const Variable& table,
                         int axis, std::int64_t low) {
  const Tensor& given = dense(operation, indices);
  check_same_device(operation, value_of(table).tensor, given);
  const IndexRule rule{.low = low, .high = table.dim() == 0 ? 1 : table.size(axis)};
  const auto flat = [&](const Tensor& tensor) {
    return value_of(flat_indices(operation, "indices", Variable(tensor))).tensor;
  };
  const Tensor distinct = unexpanded(given);
  const Tensor checked = flat(distinct);
  if (backend_for(given).find_bad_index(checked, rule)) {
    const BadIndex bad = backend_for(given).find_bad_index(flat(given), rule).value_or(BadIndex{});
    fail("{}: index {} at position {} is outside dimension {} of shape {}", operation, bad.value,
         bad.position, axis, table.shape());
  }
  return Variable(reshaped(checked, distinct.shape()).expand(given.shape()));
}

}  // namespace ember::detail
