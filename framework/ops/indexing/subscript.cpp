#include "framework/ops/subscript.hpp"

#include <algorithm>
#include <vector>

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

  /// Whether merging would copy much more of `tensor` than is chosen.
  [[nodiscard]] bool is_costly_to_merge(const Tensor& tensor) const {
    if (covered < 2) return false;
    const Shape shape = merged(tensor.shape());
    return ids.numel() < shape[axis] / 16 && !tensor.layout().reshape(shape);
  }
  /// In place of merging: a view with one axis of stride 1 that spans the covered dimensions, and
  /// the chosen elements of that. The tape has no such view.
  [[nodiscard]] std::pair<Tensor, IndexedElements> spanned(const Tensor& tensor) const {
    Layout span = tensor.layout();
    std::int64_t reach = 1;
    Variable rest = ids;
    Variable offsets = ids * 0;
    for (int dim = axis + covered - 1; dim >= axis; --dim) {
      offsets += remainder(rest, tensor.size(dim)) * tensor.stride(dim);
      rest = floor_divide(rest, tensor.size(dim));
      reach += (tensor.size(dim) - 1) * tensor.stride(dim);
      span = span.select(dim, 0);
    }
    span.shape.insert(axis, reach);
    span.strides.insert(axis, 1);
    return {tensor.view(span), IndexedElements::slices(span.shape, axis, offsets)};
  }
  /// In place of that on the tape: a flat view of `part` and its chosen elements, if it has no
  /// gaps.
  [[nodiscard]] std::optional<std::pair<Variable, Choice>> flattened(V part) const {
    const Tensor& tensor = value_of(part).tensor;
    const Dims order = tensor.layout().dims_by_stride();
    if (!tensor.layout().permute(order).is_contiguous()) return std::nullopt;
    const auto [span, indexed] = spanned(tensor);
    return {
        {view(permute(part, order), {part.numel()}), {0, 1, Variable(indexed.offsets_in(span))}}};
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
  for (const Subscript& subscript : subscripts) {
    if (const auto* picks = std::get_if<Variable>(&subscript.item())) {
      used += is_mask(*picks) ? picks->dim() : 1;
    } else if (const auto* marker = std::get_if<Marker>(&subscript.item())) {
      ellipses += *marker == Ellipsis ? 1 : 0;
    } else {
      ++used;
    }
  }
  if (used > shape.size())
    fail("indexing: the subscripts cover {} dimensions, but the shape is {}", used, shape);
  if (ellipses > 1) fail("indexing: expected at most one Ellipsis, but got {}", ellipses);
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
  return {axis, 1, wrapped_indices(name, indices, x, dim).clone()};
}

/// Several choices as one, from a view of `part` in which their dimensions are neighbours.
std::pair<Variable, Choice> combined(V part, const std::vector<Choice>& choices) {
  Dims chosen;
  Dims others;
  std::optional<int> axis;
  Variable ids;
  for (const Choice& choice : choices) {
    while (chosen.size() + others.size() < choice.axis)
      others.push_back(chosen.size() + others.size());
    for (int i = 0; i < choice.covered; ++i) chosen.push_back(choice.axis + i);
    // A 0-d index is an integer, which has no say in the place.
    if (choice.ids.dim() > 0)
      axis = axis.value_or(others.size()) == others.size() ? others.size() : 0;
    if (ids.defined()) (void)broadcast_shapes(name, ids.shape(), choice.ids.shape());
    const std::int64_t extent = choice.merged(part.shape())[choice.axis];
    ids = ids.defined() ? add(choice.ids, ids, {.alpha = extent}) : choice.ids;
  }
  Dims order = others;
  for (int i = 0; i < chosen.size(); ++i) order.insert(axis.value_or(0) + i, chosen[i]);
  while (order.size() < part.dim()) order.push_back(order.size());
  return {std::ranges::is_sorted(order) ? part : permute(part, order),
          {axis.value_or(0), chosen.size(), ids}};
}

/// The view that all subscripts but Variables make, and what those choose from it.
std::pair<Variable, std::optional<Choice>> resolve(V x, std::span<const Subscript> subscripts) {
  const Shape shape = dense(name, x).shape();
  const int spare = spare_dims(shape, subscripts);
  Variable part = x;
  std::vector<Choice> choices;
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
      choices.push_back(
          (is_mask(*picks) ? choice_by_mask : choice_by_indices)(x, dim, axis, *picks));
      passed = choices.back().covered;
    } else if (std::get<Marker>(item) == Ellipsis) {
      passed = spare;
    } else {
      part = unsqueeze(part, axis++);
      passed = 0;
    }
    dim += passed;
    axis += passed;
  }
  if (choices.empty()) return {part.is_same(x) ? view(x, shape) : part, std::nullopt};
  if (choices.size() == 1) return {part, choices.front()};
  return combined(part, choices);
}

/// The elements of the chosen slices, in order.
Variable chosen_slices(V part, const Choice& choice) {
  const Tensor& source = value_of(part).tensor;
  if (choice.is_costly_to_merge(source)) {
    if (!is_grad_enabled() || !part.requires_grad()) {
      const auto [span, indexed] = choice.spanned(source);
      return indexed.read("index", Variable(span));
    }
    if (const auto flat = choice.flattened(part)) return chosen_slices(flat->first, flat->second);
  }
  return choice.indexed(part.shape()).read("index", shaped(part, choice.merged(part.shape())));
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

  if (choice.is_costly_to_merge(target) && !write_is_recorded(part, values)) {
    if (anomaly_enabled) check_results(operation, {&values, 1});
    const auto [span, places] = choice.spanned(target);
    target.storage().bump_version();
    return backend_for(target).scatter(Scatter::assign, value_of(values).tensor, places.axis,
                                       value_of(places.index).tensor, span);
  }
  if (const auto flat = choice.is_costly_to_merge(target) ? choice.flattened(part) : std::nullopt)
    return assign(operation, flat->first, flat->second, flatten(values));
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
  self = shaped(chosen_slices(part, *choice), choice->replaced(part.shape(), choice->ids.shape()));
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
