#include "framework/ops/gather.hpp"

#include <algorithm>

#include "framework/autograd/autocast/policy.hpp"
#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/record.hpp"
#include "framework/autograd/variable/write.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/error_context.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/indexing/index_primitives.hpp"
#include "framework/ops/nn/lookup.hpp"
#include "framework/ops/reduce.hpp"
#include "framework/ops/sparse/sparse_forms.hpp"
#include "framework/ops/views.hpp"

namespace ember {

using namespace detail;

namespace {

using V = const Variable&;

Variable at_least_1d(V x) { return x.dim() == 0 ? unsqueeze(x, 0) : x; }

/// Undoes `at_least_1d` for a result that takes the rank of `model`.
Variable ranked_as(V model, V result) { return model.dim() == 0 ? squeeze(result, 0) : result; }

/// Whether `inner` has the rank of `outer`, and no larger extent outside dimension `except`.
bool fits_within(const Shape& inner, const Shape& outer, int except = -1) {
  if (inner.size() != outer.size()) return false;
  for (int dim = 0; dim < inner.size(); ++dim) {
    if (dim != except && inner[dim] > outer[dim]) return false;
  }
  return true;
}

/// The elements of `index_select` and `index_add`.
IndexedElements slices_at(const char* operation, V x, std::int64_t dim, V index) {
  const int axis = wrap_dim(operation, dim, dense(operation, x).shape());
  if (dense(operation, index).dim() > 1)
    fail("{}: the index must be 1-D, but has shape {}", operation, index.shape());
  return IndexedElements::slices(at_least_1d(x).shape(), axis,
                                 checked_indices(operation, index, x, axis));
}

/// The elements of `gather` and `scatter`. An empty index may have any shape.
IndexedElements elements_at(const char* operation, V x, std::int64_t dim, V index) {
  const int axis = wrap_dim(operation, dim, dense(operation, x).shape());
  const Shape shape = at_least_1d(x).shape();
  if (dense(operation, index).numel() == 0)
    return IndexedElements::slices(shape, axis,
                                   Variable(Tensor::empty({0}, DType::int64, x.device())));
  if (!fits_within(at_least_1d(index).shape(), shape, axis)) {
    fail(
        "{}: an index of shape {} must have the rank of shape {}, and no larger extent outside "
        "dimension {}",
        operation, index.shape(), x.shape(), axis);
  }
  return {axis, at_least_1d(checked_indices(operation, index, x, axis))};
}

void check_source(const char* operation, V x, V source) {
  check_same_device(operation, value_of(x).tensor, dense(operation, source));
  if (source.dtype() != x.dtype())
    fail("{}: the source must be {} like the target, but is {}", operation, x.dtype(),
         source.dtype());
}

/// The part of `src` that the index covers.
Variable scattered_part(const char* operation, V x, const IndexedElements& indexed, V src) {
  check_source(operation, x, src);
  const Shape shape = indexed.index.shape();
  if (shape.numel() == 0) return reshape(slice(flatten(src), 0, 0, 0), shape);
  Variable part = at_least_1d(src);
  if (!fits_within(shape, part.shape())) {
    fail(
        "{}: an index of shape {} must have the rank of the source of shape {}, and no larger "
        "extent",
        operation, shape, src.shape());
  }
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (part.size(dim) != shape[dim]) part = narrow(part, dim, 0, shape[dim]);
  }
  return part;
}

/// What `index_add` adds.
Variable added_slices(const char* operation, V x, const IndexedElements& indexed, V source,
                      Scalar alpha) {
  check_source(operation, x, source);
  if (at_least_1d(source).shape() != indexed.index.shape()) {
    fail("{}: {} indices into dimension {} of shape {} need a source of shape {}, but it has {}",
         operation, indexed.index.size(indexed.axis), indexed.axis, x.shape(),
         indexed.index.shape(), source.shape());
  }
  if (!is_floating(x.dtype()) && (is_floating(alpha.dtype()) || !alpha.fits(x.dtype())))
    fail("{}: alpha must be an integer within the range of {}, but is {}", operation, x.dtype(),
         alpha);
  return at_least_1d(alpha.to<double>() == 1 ? source : (source * alpha).to(x.dtype()));
}

/// A source that holds `value` for each index.
Variable value_for_each(const char* operation, V x, V index, Scalar value) {
  if (!value.fits(dense(operation, x).dtype()))
    fail("{}: {} is outside the range of {}", operation, value, x.dtype());
  return Variable(filled({}, value, x.dtype(), x.device()).expand(dense(operation, index).shape()));
}

/// The source of an update in place, whose target Autocast cannot promote.
Variable source_for(V target, V source) {
  return autocast_promotes(target, source) ? source.to(target.dtype()) : source;
}

/// Assigns or adds checked values to `target`. Off the tape it touches their places alone.
void scatter_in_place(const char* operation, Scatter kind, V target, IndexedElements indexed,
                      V values) {
  const ProfileOperation profiled(operation);
  const Variable table = at_least_1d(target);
  if (write_is_recorded(target, values)) {
    const Variable updated = kind == Scatter::add ? indexed.added(operation, table, values)
                                                  : indexed.assigned(operation, table, values);
    return write(operation, target, ranked_as(target, updated), OldValue::used);
  }
  const Tensor& elements = value_of(table).tensor;
  check_writable(operation, elements);
  if (anomaly_enabled) check_results(operation, {&values, 1});
  const auto apart = [&](V input) {
    const Tensor& tensor = value_of(input).tensor;
    return tensor.may_overlap(elements) ? copied(tensor) : tensor;
  };
  indexed.index = Variable(apart(indexed.index));
  elements.storage().bump_version();
  if (kind == Scatter::add) return indexed.add_in_place(elements, apart(values));
  backend_for(elements).scatter(kind, apart(values), indexed.axis, value_of(indexed.index).tensor,
                                elements);
}

Variable sparse_gradient(V g, const Shape& shape, int axis, V index) {
  return IndexedElements{axis, index}.sparse_gradient(g, shape);
}

}  // namespace

Variable index_select(const Variable& x, std::int64_t dim, const Variable& index) {
  const ProfileOperation profiled("index_select");
  if (is_sparse(x)) return sparse_index_select(x, dim, index);
  const IndexedElements indexed = slices_at("index_select", x, dim, index);
  if (x.dim() == 0 && index.numel() != 1)
    fail("index_select: a 0-d Variable takes one index, but got {}", index.numel());
  return ranked_as(x, indexed.read("index_select", at_least_1d(x)));
}

Variable index_add(const Variable& x, std::int64_t dim, const Variable& index,
                   const Variable& source, const IndexAddOptions& options) {
  if (autocast_promotes(x, source))
    return index_add(x.to(DType::float32), dim, index, source.to(DType::float32), options);
  const ProfileOperation profiled("index_add");
  const IndexedElements indexed = slices_at("index_add", x, dim, index);
  return ranked_as(x, indexed.added("index_add", at_least_1d(x),
                                    added_slices("index_add", x, indexed, source, options.alpha)));
}

Variable gather(const Variable& x, std::int64_t dim, const Variable& index,
                const GatherOptions& options) {
  const ProfileOperation profiled("gather");
  const IndexedElements indexed = elements_at("gather", x, dim, index);
  const bool is_sparse = options.sparse_grad && x.dim() > 0;  // 0-d has no dimension to index
  const Variable picked = indexed.read("gather", at_least_1d(is_sparse ? x.detach() : x));
  const Shape shape = index.shape();
  if (!is_sparse) return picked.shape() == shape ? picked : reshape(picked, shape);
  return record("gather", Variable(reshaped(value_of(picked).tensor, shape)),
                wrt(x, sparse_gradient, x.shape(), indexed.axis, indexed.index));
}

Variable scatter(const Variable& x, std::int64_t dim, const Variable& index, const Variable& src) {
  if (autocast_promotes(x, src))
    return scatter(x.to(DType::float32), dim, index, src.to(DType::float32));
  const ProfileOperation profiled("scatter");
  const IndexedElements indexed = elements_at("scatter", x, dim, index);
  return ranked_as(
      x, indexed.assigned("scatter", at_least_1d(x), scattered_part("scatter", x, indexed, src)));
}

Variable scatter(const Variable& x, std::int64_t dim, const Variable& index, Scalar value) {
  return scatter(x, dim, index, value_for_each("scatter", x, index, value));
}

Variable scatter_add(const Variable& x, std::int64_t dim, const Variable& index,
                     const Variable& src) {
  if (autocast_promotes(x, src))
    return scatter_add(x.to(DType::float32), dim, index, src.to(DType::float32));
  const ProfileOperation profiled("scatter_add");
  const IndexedElements indexed = elements_at("scatter_add", x, dim, index);
  return ranked_as(x, indexed.added("scatter_add", at_least_1d(x),
                                    scattered_part("scatter_add", x, indexed, src)));
}

Variable scatter_reduce(const Variable& x, std::int64_t dim, const Variable& index,
                        const Variable& src, ScatterReduction reduce,
                        const ScatterReduceOptions& options) {
  if (autocast_promotes(x, src))
    return scatter_reduce(x.to(DType::float32), dim, index, src.to(DType::float32), reduce,
                          options);
  const char* const operation = "scatter_reduce";
  const ProfileOperation profiled(operation);
  const IndexedElements indexed = elements_at(operation, x, dim, index);
  if (reduce == ScatterReduction::mean && x.dtype() == DType::boolean)
    fail("scatter_reduce: a mean needs numbers, but the target is bool");
  return ranked_as(
      x, indexed.reduced(operation, at_least_1d(x), scattered_part(operation, x, indexed, src),
                         reduce, options.include_self));
}

Variable take_along_dim(const Variable& x, const Variable& indices,
                        std::optional<std::int64_t> dim) {
  const char* const operation = "take_along_dim";
  const ProfileOperation profiled(operation);
  Shape of_table = dense(operation, x).shape();
  Shape of_index = dense(operation, indices).shape();
  if (!dim) return take_along_dim(flatten(x), flatten(indices), 0);
  if (of_table.size() != of_index.size()) {
    fail("take_along_dim: indices of shape {} must have the rank of shape {}", of_index, of_table);
  }
  const int axis = wrap_dim(operation, *dim, of_table);
  if (of_table.empty()) return squeeze(take_along_dim(x, indices), 0);
  of_table[axis] = of_index[axis];
  of_table = of_index = broadcast_shapes(operation, of_table, of_index);
  of_table[axis] = x.size(axis);
  const Variable index = expand(wrapped_indices(operation, indices, x, axis), of_index);
  return IndexedElements{axis, index}.read(operation,
                                           x.shape() == of_table ? x : expand(x, of_table));
}

const Variable& Variable::index_add_(std::int64_t dim, const Variable& index,
                                     const Variable& source) const& {
  return index_add_(dim, index, source, {});
}

const Variable& Variable::index_add_(std::int64_t dim, const Variable& index,
                                     const Variable& source,
                                     const IndexAddOptions& options) const& {
  const IndexedElements indexed = slices_at("index_add_", *this, dim, index);
  scatter_in_place(
      "index_add_", Scatter::add, *this, indexed,
      added_slices("index_add_", *this, indexed, source_for(*this, source), options.alpha));
  return *this;
}

const Variable& Variable::scatter_(std::int64_t dim, const Variable& index,
                                   const Variable& src) const& {
  const IndexedElements indexed = elements_at("scatter_", *this, dim, index);
  scatter_in_place("scatter_", Scatter::assign, *this, indexed,
                   scattered_part("scatter_", *this, indexed, source_for(*this, src)));
  return *this;
}

const Variable& Variable::scatter_(std::int64_t dim, const Variable& index, Scalar value) const& {
  return scatter_(dim, index, value_for_each("scatter_", *this, index, value));
}

const Variable& Variable::scatter_add_(std::int64_t dim, const Variable& index,
                                       const Variable& src) const& {
  const IndexedElements indexed = elements_at("scatter_add_", *this, dim, index);
  scatter_in_place("scatter_add_", Scatter::add, *this, indexed,
                   scattered_part("scatter_add_", *this, indexed, source_for(*this, src)));
  return *this;
}

const Variable& Variable::masked_fill_(const Variable& mask, Scalar value) const& {
  const Shape& target = dense("masked_fill_", *this).shape();
  if (!broadcasts_to(dense("masked_fill_", mask).shape(), target))
    fail("masked_fill_: a mask of shape {} does not fit a target of shape {}", mask.shape(),
         target);
  if (write_is_recorded(*this)) {
    write("masked_fill_", *this, ember::masked_fill(*this, mask, value), OldValue::used);
  } else {
    ember::masked_fill(*this, mask, value, {.out = *this});
  }
  return *this;
}

Variable one_hot(const Variable& classes, std::int64_t num_classes) {
  const ProfileOperation profiled("one_hot");
  const Variable flat = flat_indices("one_hot", "classes", classes);
  if (num_classes == -1 && flat.numel() == 0)
    fail("one_hot: num_classes cannot be inferred from no classes");
  if (num_classes != -1 && num_classes < 1)
    fail("one_hot: num_classes must be positive or -1, but is {}", num_classes);
  if (num_classes == -1)
    num_classes =
        std::clamp<std::int64_t>(read_scalar(value_of(amax(flat, 0)).tensor).to<std::int64_t>(), 0,
                                 INT64_MAX - 1) +
        1;
  const Tensor& ids = value_of(flat).tensor;
  Backend& backend = backend_for(ids);
  if (const auto bad = backend.find_bad_index(ids, {.high = num_classes})) {
    fail("one_hot: index {} at position {} is outside the {} classes", bad->value, bad->position,
         num_classes);
  }
  const Tensor rows = with_error_context(
      "one_hot", [&] { return filled({ids.numel(), num_classes}, 0, DType::int64, ids.device()); });
  const Tensor ones = filled({}, 1, DType::int64, ids.device()).expand({ids.numel(), 1});
  backend.scatter(Scatter::assign, ones, 1, ids.unsqueeze(1), rows);
  return Variable(reshaped(
      rows, with_error_context("one_hot", [&] { return join(classes.shape(), {num_classes}); })));
}

}  // namespace ember
