#include "framework/ops/subscript.hpp"

#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/grad_mode.hpp"
#include "framework/autograd/tape/recorder.hpp"
#include "framework/autograd/variable/write.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/indexing/index_primitives.hpp"
#include "framework/ops/views.hpp"

namespace ember {

using namespace detail;

namespace {

using V = const Variable&;

constexpr const char* name = "indexing";

/// Slices that indices or a mask choose. The dimensions that they cover count as one.
struct Choice {
  int axis;      ///< the first of those dimensions
  int covered;   ///< their number
  Variable ids;  ///< int64, checked, and not shared

  /// `shape` with other extents in place of the covered ones.
  [[nodiscard]] Shape replaced(const Shape& shape, const Shape& extents) const {
    return join(join(shape.slice(0, axis), extents), shape.slice(axis + covered, shape.size()));
  }
  [[nodiscard]] Shape merged(const Shape& shape) const {
    return replaced(shape, {shape.slice(axis, axis + covered).numel()});
  }
  [[nodiscard]] IndexedElements indexed(const Shape& shape) const {
    return IndexedElements::slices(merged(shape), axis, ids);
  }
};

Variable shaped(V x, const Shape& shape) { return x.shape() == shape ? x : reshape(x, shape); }

/// An assignment drops the leading extents of 1 that its target has no dimensions for.
Variable trimmed(Variable source, V target) {
  if (!source.defined() || !target.defined() || source.is_sparse()) return source;
  while (source.dim() > target.dim() && source.size(0) == 1) source = select(source, 0, 0);
  return source;
}

bool is_mask(V picks) { return dense(name, picks).dtype() == DType::boolean; }

/// How many dimensions the subscripts leave to an ellipsis.
int spare_dims(const Shape& shape, std::span<const Subscript> subscripts) {
  int used = 0;
  int ellipses = 0;
  int variables = 0;
  for (const Subscript& subscript : subscripts) {
    if (const auto* picks = std::get_if<Variable>(&subscript.item())) {
      used += is_mask(*picks) ? picks->dim() : 1;
      ++variables;
    } else if (const auto* marker = std::get_if<Marker>(&subscript.item())) {
      ellipses += *marker == Ellipsis ? 1 : 0;
    } else {
      ++used;
    }
  }
  if (used > shape.size())
    fail("indexing: the subscripts cover {} dimensions, but the shape is {}", used, shape);
  if (ellipses > 1) fail("indexing: expected at most one Ellipsis, but got {}", ellipses);
  if (variables > 1) {
    fail(
        "indexing: expected at most one Variable among the subscripts, but got {}; use gather, or "
        "one flat index",
        variables);
  }
  return shape.size() - used;
}

Choice choice_by_mask(V x, int dim, int axis, V mask) {
  if (mask.shape() != x.shape().slice(dim, dim + mask.dim())) {
    fail("indexing: a mask of shape {} does not match shape {} from dimension {} on", mask.shape(),
         x.shape(), dim);
  }
  check_same_device(name, value_of(x).tensor, value_of(mask).tensor);
  const Tensor flags = contiguous(value_of(mask).tensor);
  return {axis, mask.dim(), Variable(backend_for(flags).find_true(flags))};
}

Choice choice_by_indices(V x, int dim, int axis, V indices) {
  const std::int64_t extent = x.size(dim);
  const Variable ids = checked_indices(name, indices, x, dim, -extent).clone();
  const bool from_the_end =
      backend_for(x.device()).find_bad_index(value_of(ids).tensor, {.high = extent}).has_value();
  return {axis, 1, from_the_end ? remainder(ids, extent) : ids};
}

/// The view that all subscripts but a Variable make, and what that Variable chooses from it.
std::pair<Variable, std::optional<Choice>> resolve(V x, std::span<const Subscript> subscripts) {
  const Shape shape = dense(name, x).shape();
  const int spare = spare_dims(shape, subscripts);
  Variable part = x;
  std::optional<Choice> choice;
  int dim = 0;   // of `x`
  int axis = 0;  // of `part`
  for (const Subscript& subscript : subscripts) {
    const Subscript::Item& item = subscript.item();
    int passed = 1;
    if (const auto* index = std::get_if<std::int64_t>(&item)) {
      if (*index < -shape[dim] || *index >= shape[dim])
        fail("indexing: index {} is outside dimension {} of shape {}", *index, dim, shape);
      part = select(part, axis--, *index);
    } else if (const auto* range = std::get_if<Slice>(&item)) {
      if (range->start || range->end || range->step != 1)
        part = slice(part, axis, range->start, range->end, range->step);
    } else if (const auto* picks = std::get_if<Variable>(&item)) {
      choice = (is_mask(*picks) ? choice_by_mask : choice_by_indices)(x, dim, axis, *picks);
      passed = choice->covered;
    } else if (std::get<Marker>(item) == Ellipsis) {
      passed = spare;
    } else {
      part = unsqueeze(part, axis++);
      passed = 0;
    }
    dim += passed;
    axis += passed;
  }
  return {part.is_same(x) && !choice ? view(x, shape) : part, choice};
}

void assign(const char* operation, V part, const Choice& choice, V source) {
  const ProfileOperation profiled(operation);
  const Tensor& target = value_of(part).tensor;
  check_writable(operation, target);
  const Shape chosen = choice.replaced(part.shape(), choice.ids.shape());
  if (!broadcasts_to(dense(operation, source).shape(), chosen)) {
    fail("{}: a value of shape {} does not fit a target of shape {}", operation, source.shape(),
         chosen);
  }
  check_same_device(operation, target, value_of(source).tensor);
  const IndexedElements indexed = choice.indexed(part.shape());
  const Shape merged = choice.merged(part.shape());
  const bool overlaps = value_of(source).tensor.may_overlap(target);
  const Variable incoming = cast(overlaps ? source.clone() : source, part.dtype(), part.device());
  const Variable values = shaped(broadcast_to(incoming, chosen), indexed.index.shape());

  const auto in_place = target.layout().reshape(merged);
  if (!in_place) {
    const Variable updated = indexed.assigned(operation, shaped(part, merged), values);
    write(operation, part, shaped(updated, part.shape()), OldValue::used);
    return;
  }
  if (anomaly_enabled) check_results(operation, {&values, 1});
  // It is recorded on the base, so that backward need not copy the view. `write` refuses a leaf's.
  const State& state = part.state();
  const bool on_base = state.follows_base && is_grad_enabled() && !state.base->leaf &&
                       !state.base->value.tensor.layout().overlaps_itself();
  const Variable base = on_base ? Variable(state.base) : part;
  const ViewRegion table =
      on_base ? ViewRegion(shaped(part, merged).state())
              : ViewRegion(Layout::contiguous(part.shape()), Layout::contiguous(merged));
  write(operation, base, indexed.to_be_assigned(operation, base, table, values), OldValue::used);
  backend_for(target).scatter(Scatter::assign, value_of(values).tensor, indexed.axis,
                              value_of(indexed.index).tensor, target.view(*in_place));
}

}  // namespace

/// Where the elements of a copy came from. The copy is sealed for as long as this lives.
struct detail::SelectionSource {
  SelectionSource(Variable whole, Choice chosen, Tensor result)
      : part(std::move(whole)), choice(std::move(chosen)), copy(std::move(result)) {
    copy.storage().set_sealed(true);
  }
  SelectionSource(const SelectionSource&) = delete;
  SelectionSource& operator=(const SelectionSource&) = delete;
  ~SelectionSource() { copy.storage().set_sealed(false); }

  Variable part;
  Choice choice;
  Tensor copy;
};

Selection::Selection(const Variable& x, std::span<const Subscript> subscripts) {
  auto [part, choice] = resolve(x, subscripts);
  Variable& self = *this;
  if (!choice) {
    self = std::move(part);
    return;
  }
  const ProfileOperation profiled("index");
  const Shape shape = part.shape();
  self = shaped(choice->indexed(shape).read("index", shaped(part, choice->merged(shape))),
                choice->replaced(shape, choice->ids.shape()));
  source_ = std::make_shared<const SelectionSource>(std::move(part), std::move(*choice),
                                                    value_of(self).tensor);
}

Selection Variable::operator[](const Subscript& subscript) const {
  return {*this, {&subscript, 1}};
}

Selection Variable::operator[](std::initializer_list<Subscript> subscripts) const {
  return {*this, subscripts};
}

const Variable& Selection::unsealed() const {
  if (source_) source_->copy.storage().set_sealed(false);
  return *this;
}

void Selection::write_back(const char* operation, const Variable& updated) const {
  if (source_) assign(operation, source_->part, source_->choice, updated);
}

// NOLINTBEGIN(misc-unconventional-assign-operator)
void Variable::operator=(const Variable& source) && { copy_(trimmed(source, *this)); }
void Selection::operator=(const Variable& source) && {
  std::move(*this).copy_(trimmed(source, *this));
}
void Selection::operator=(Scalar value) && { std::move(*this).fill_(value); }
// NOLINTEND(misc-unconventional-assign-operator)

Selection& Selection::operator=(const Variable& other) & {
  Variable::operator=(other);
  source_.reset();
  return *this;
}

void Selection::copy_(const Variable& source) && {
  if (source_) return write_back("copy_", source);
  Variable::copy_(source);
}

void Selection::fill_(Scalar value) && {
  if (!value.fits(dtype())) fail("fill_: {} is outside the range of {}", value, dtype());
  if (source_) return write_back("fill_", Variable(filled({}, value, dtype(), device())));
  Variable::fill_(value);
}

void Selection::zero_() && { std::move(*this).fill_(0); }
void Selection::operator+=(Operand other) && { write_back("+=", unsealed() += std::move(other)); }
void Selection::operator-=(Operand other) && { write_back("-=", unsealed() -= std::move(other)); }
void Selection::operator*=(Operand other) && { write_back("*=", unsealed() *= std::move(other)); }
void Selection::operator/=(Operand other) && { write_back("/=", unsealed() /= std::move(other)); }

}  // namespace ember
