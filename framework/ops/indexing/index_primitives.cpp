#include "framework/ops/indexing/index_primitives.hpp"

#include <algorithm>

#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/record.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/nn/lookup.hpp"
#include "framework/ops/views.hpp"

namespace ember::detail {
namespace {

using V = const Variable&;

/// Narrower rows are better served element by element.
constexpr std::int64_t narrowest_row = 8;
/// With a table this many times larger than what is picked, sorting the indices costs less than
/// touching all of it.
constexpr std::int64_t few_of_many = 64;
/// The same for a gradient that would sort single elements by all their coordinates.
constexpr std::int64_t few_elements_of_many = 256;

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

/// The row numbers, if the elements are whole rows of a contiguous table; else undefined.
Tensor whole_rows(const IndexedElements& indexed, const Layout& table) {
  const Tensor& index = value_of(indexed.index).tensor;
  if (indexed.axis != 0 || index.numel() == 0 || !table.is_contiguous()) return {};
  const Tensor ids = without_repeats(index);
  const std::int64_t width = index.numel() / index.size(0);
  const bool fits = width >= narrowest_row && width == table.shape.numel() / table.shape[0] &&
                    ids.numel() == index.size(0) && ids.size(0) == index.size(0);
  return fits ? reshaped(contiguous(ids), {ids.numel()}) : Tensor();
}

/// The same, if the sparse path can add to such rows.
Tensor summable_rows(const IndexedElements& indexed, const Tensor& table) {
  const bool wide = table.dtype() == DType::float32 || table.dtype() == DType::float64;
  return wide ? whole_rows(indexed, table.layout()) : Tensor();
}

void add_at(const IndexedElements& indexed, const Tensor& values, const Tensor& table) {
  Backend& backend = backend_for(table);
  const Tensor rows = summable_rows(indexed, table);
  if (!rows.defined()) {
    backend.scatter(Scatter::add, values, indexed.axis, value_of(indexed.index).tensor, table);
    return;
  }
  backend.add_by_id({.rows = table.size(0), .ids = rows, .upstream = as_rows(values)},
                    as_rows(table));
}

Variable gradient_of_values(V g, int axis, V index) {
  return IndexedElements{axis, index}.read("gather", g);
}

/// Adds `values` to `start`, which holds the elements of `table`. An undefined table is zeros.
Variable added_to(const char* operation, const IndexedElements& indexed, Tensor start, V table,
                  V values) {
  if (!table.defined() && indexed.index.size(indexed.axis) == 1) {  // so no two share a place
    backend_for(start).scatter(Scatter::assign, value_of(values).tensor, indexed.axis,
                               value_of(indexed.index).tensor, start);
  } else {
    add_at(indexed, value_of(values).tensor, start);
  }
  return record(operation, Variable(std::move(start)), wrt(table, [](V g) { return g; }),
                wrt(values, gradient_of_values, indexed.axis, indexed.index));
}

/// Each index as the number of smaller ones, which keeps equal ones equal and all below their
/// count.
Tensor ranks_of(const Tensor& index) {
  const Tensor flat = reshaped(contiguous(index), {index.numel()});
  const Tensor sorted = flat.empty_like(DType::int64);
  const Tensor ranks = flat.empty_like(DType::int64);
  backend_for(flat).sort(flat, false, 0, sorted, ranks);
  backend_for(flat).count_below(sorted, flat, false, ranks);
  return reshaped(ranks, index.shape());
}

/// A kernel may widen all of a table to add to it, so this hands it a copy of the places alone.
void add_to_few(const IndexedElements& indexed, const Tensor& values, const Tensor& table) {
  const Tensor places = indexed.offsets_in(table);
  const Tensor slots = ranks_of(places);
  const Tensor elements = table.view({{table.layout().reach()}, {1}, table.layout().offset});
  const Tensor picked = places.empty_like(table.dtype());
  const Tensor sums = filled(places.shape(), 0, table.dtype(), table.device());
  Backend& backend = backend_for(table);
  backend.gather(elements, 0, places, picked);
  backend.scatter(Scatter::assign, picked, 0, slots, sums);
  backend.scatter(Scatter::add, reshaped(values, places.shape()), 0, slots, sums);
  backend.gather(sums, 0, slots, picked);
  backend.scatter(Scatter::assign, picked, 0, places, elements);
}

/// Which values stay when all are assigned in order: bool, broadcasting to the index's shape.
Variable last_writes(const Tensor& full_index, int axis, std::int64_t extent) {
  Shape shape = without_repeats(full_index).shape();
  shape[axis] = full_index.size(axis);
  Tensor index = without_repeats(full_index).expand(shape);
  if (index.numel() > 0 && index.numel() < extent / few_of_many) {
    index = ranks_of(index);
    extent = index.numel();
  }
  const DType narrowest = shape[axis] <= UINT8_MAX   ? DType::uint8
                          : shape[axis] <= INT32_MAX ? DType::int32
                                                     : DType::int64;
  const Tensor turns =
      spread(converted(iota_tensor(shape[axis], index.device()), narrowest), shape, axis);
  shape[axis] = extent;
  const Tensor last = Tensor::empty(shape, narrowest, index.device());
  const Tensor winners = index.empty_like(narrowest);
  backend_for(index).scatter(Scatter::assign, turns, axis, index, last);
  backend_for(index).gather(last, axis, index, winners);
  return Variable(winners) == Variable(turns);
}

Variable as_assigned(const char* operation, const IndexedElements& indexed, Tensor elements, V base,
                     const ViewRegion& table, V values);

/// It clears the gradient in place where it can, so that an assignment costs what it wrote.
Variables gradients_of_assignment(V g, const std::vector<bool>& wanted, const ViewRegion& table,
                                  int axis, V index, bool distinct) {
  Variables found(2);
  if (wanted[1]) {
    const Variable of_table = table.view_of(g);
    found[1] = gradient_of_values(of_table, axis, index);
    if (!distinct)
      found[1] = where(last_writes(value_of(index).tensor, axis, of_table.size(axis)),
                       std::move(found[1]), 0);
  }
  if (wanted[0]) {
    Tensor rest = table.writable(g);
    const Tensor zeros = filled({}, 0, g.dtype(), g.device()).expand(index.shape());
    backend_for(rest).scatter(Scatter::assign, zeros, axis, value_of(index).tensor, table.in(rest));
    found[0] = as_assigned("scatter", {axis, index, distinct}, std::move(rest), g, table, {});
  }
  return found;
}

/// Records `elements` as `base` with `values` assigned in its region `table`.
Variable as_assigned(const char* operation, const IndexedElements& indexed, Tensor elements, V base,
                     const ViewRegion& table, V values) {
  Variable result(std::move(elements));
  record_results<Variable>(operation, {&result, 1}, Aliasing::allow,
                           wrt_all({base, values}, gradients_of_assignment, wanted_inputs, table,
                                   indexed.axis, indexed.index, indexed.distinct));
  return result;
}

}  // namespace

Tensor without_repeats(const Tensor& tensor) {
  Layout layout = tensor.layout();
  for (int dim = 0; dim < tensor.dim(); ++dim) {
    if (layout.strides[dim] == 0) layout.shape[dim] = std::min<std::int64_t>(layout.shape[dim], 1);
  }
  return tensor.view(layout);
}

IndexedElements IndexedElements::slices(Shape table, int axis, const Variable& ids) {
  table[axis] = ids.numel();
  return {axis, Variable(spread(reshaped(value_of(ids).tensor, {ids.numel()}), table, axis))};
}

Tensor IndexedElements::offsets_in(const Tensor& table) const {
  const Shape shape = index.shape();
  Variable offsets = index * table.stride(axis);
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (dim == axis || shape[dim] == 1) continue;
    const Variable along(spread(iota_tensor(shape[dim], table.device()), shape, dim));
    offsets = add(std::move(offsets), along, {.alpha = table.stride(dim)});
  }
  return reshaped(value_of(offsets).tensor, {shape.numel()});
}

Variable IndexedElements::read(const char* operation, const Variable& table) const {
  const Tensor& source = value_of(table).tensor;
  Tensor result;
  if (const Tensor rows = whole_rows(*this, source.layout()); rows.defined()) {
    result = reshaped(take_rows(as_rows(source), rows), index.shape());
  } else {
    result = Tensor::empty(index.shape(), source.dtype(), source.device());
    backend_for(source).gather(source, axis, value_of(index).tensor, result);
  }
  const auto rule = [along = axis, shape = table.shape()](V g, V picks) {
    const IndexedElements indexed{along, picks};
    const Tensor rows = whole_rows(indexed, Layout::contiguous(shape));
    if (is_grad_enabled() ||
        g.numel() >= shape.numel() / (rows.defined() ? few_of_many : few_elements_of_many))
      return added_to("scatter_add", indexed, filled(shape, 0, g.dtype(), g.device()), {}, g);
    if (!rows.defined()) return indexed.sparse_gradient(g, shape);
    return assemble(make_ref<Pattern>(shape, copied(rows).unsqueeze(0), false), g);
  };
  return record(operation, Variable(std::move(result)), wrt(table, rule, index).gives_dense());
}

Variable IndexedElements::sparse_gradient(const Variable& g, const Shape& table) const {
  const Tensor coordinates = Tensor::empty({table.size(), index.numel()}, DType::int64, g.device());
  for (int dim = 0; dim < table.size(); ++dim) {
    const Tensor along = dim == axis
                             ? value_of(index).tensor
                             : spread(iota_tensor(index.size(dim), g.device()), index.shape(), dim);
    copy_into(along, reshaped(coordinates.select(0, dim), index.shape()));
  }
  return assemble(make_ref<Pattern>(table, coordinates, false), reshape(g, {index.numel()}));
}

Variable IndexedElements::assigned(const char* operation, const Variable& table,
                                   const Variable& values) const {
  Tensor elements = copied(value_of(table).tensor);
  backend_for(elements).scatter(Scatter::assign, value_of(values).tensor, axis,
                                value_of(index).tensor, elements);
  const Layout whole = Layout::contiguous(table.shape());
  Variable result =
      as_assigned(operation, *this, std::move(elements), table, {whole, whole}, values);
  if (anomaly_enabled) check_results(operation, {&result, 1});
  return result;
}

Variable IndexedElements::to_be_assigned(const char* operation, const Variable& base,
                                         const ViewRegion& table, const Variable& values) const {
  return as_assigned(operation, *this, value_of(base).tensor, base, table, values);
}

Variable IndexedElements::added(const char* operation, const Variable& table,
                                const Variable& values) const {
  return added_to(operation, *this, copied(value_of(table).tensor), table, values);
}

void IndexedElements::add_in_place(const Tensor& table, const Tensor& values) const {
  if (values.numel() == 0) return;
  const bool is_few = values.numel() < table.numel() / few_of_many;
  if (is_few && !summable_rows(*this, table).defined()) return add_to_few(*this, values, table);
  // With many values a contiguous copy pays, since its rows can be added whole.
  const Tensor packed = contiguous(table);
  add_at(*this, values, packed);
  if (!table.is_contiguous()) copy_into(packed, table);
}

Variable checked_indices(const char* operation, const Variable& indices, const Variable& table,
                         int axis, std::int64_t low) {
  const Tensor& given = dense(operation, indices);
  check_same_device(operation, value_of(table).tensor, given);
  const IndexRule rule{.low = low, .high = table.dim() == 0 ? 1 : table.size(axis)};
  const auto flat = [&](const Tensor& tensor) {
    return value_of(flat_indices(operation, "indices", Variable(tensor))).tensor;
  };
  const Tensor distinct = without_repeats(given);
  const Tensor checked = flat(distinct);
  if (backend_for(given).find_bad_index(checked, rule)) {
    const BadIndex bad = backend_for(given).find_bad_index(flat(given), rule).value_or(BadIndex{});
    fail("{}: index {} at position {} is outside dimension {} of shape {}", operation, bad.value,
         bad.position, axis, table.shape());
  }
  return Variable(reshaped(checked, distinct.shape()).expand(given.shape()));
}

Variable wrapped_indices(const char* operation, const Variable& indices, const Variable& table,
                         int axis) {
  const std::int64_t extent = table.size(axis);
  const Tensor& given = dense(operation, indices);
  check_same_device(operation, value_of(table).tensor, given);
  const Tensor flat = value_of(flat_indices(operation, "indices", indices)).tensor;
  if (!backend_for(flat).find_bad_index(flat, {.high = extent}))
    return Variable(reshaped(flat, given.shape()));
  return remainder(checked_indices(operation, indices, table, axis, -extent), extent);
}

}  // namespace ember::detail
