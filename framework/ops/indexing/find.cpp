#include "framework/ops/find.hpp"

#include <tuple>
#include <utility>

#include "framework/autograd/autocast/policy.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/gather.hpp"
#include "framework/ops/indexing/index_primitives.hpp"
#include "framework/ops/pad.hpp"
#include "framework/ops/reduce.hpp"
#include "framework/ops/views.hpp"

namespace ember {

using namespace detail;

namespace {

using V = const Variable&;

Variable true_positions(V x) {
  const Tensor flags = contiguous(value_of(x).tensor, DType::boolean);
  return Variable(backend_for(flags).find_true(flags));
}

/// `index_select`, for positions that need no check.
Variable slices_of(const char* operation, V x, int axis, V positions) {
  return IndexedElements::slices(x.shape(), axis, positions).read(operation, x);
}

/// The flat positions at which a mask holds once it is broadcast with `x`, and their common shape.
std::pair<Variable, Shape> masked_positions(const char* operation, V x, V mask) {
  check_same_device(operation, dense(operation, x), dense(operation, mask));
  if (mask.dtype() != DType::boolean)
    fail("{}: the mask must be bool, but is {}", operation, mask.dtype());
  const Shape shape = broadcast_shapes(operation, x.shape(), mask.shape());
  return {true_positions(expand(mask, shape)), shape};
}

/// The rows of a matrix in lexicographic, stable order, and where each came from.
std::pair<Variable, Variable> sorted_by_all(V rows) {
  if (rows.size(1) == 0) return {rows, arange(rows.size(0), {.device = rows.device()})};
  Variable order;
  Tensor sorted;
  for (std::int64_t column = rows.size(1) - 1; column >= 0; --column) {
    Variable keys = select(rows, 1, column);
    if (order.defined()) keys = slices_of("unique", keys, 0, order);
    const Tensor& unsorted = value_of(keys).tensor;
    const Variable moves(unsorted.empty_like(DType::int64));
    sorted = unsorted.empty_like(keys.dtype());
    backend_for(unsorted).sort(unsorted, false, 0, sorted, value_of(moves).tensor);
    order = order.defined() ? slices_of("unique", order, 0, moves) : moves;
  }
  return {rows.size(1) == 1 ? Variable(sorted.unsqueeze(1)) : slices_of("unique", rows, 0, order),
          order};
}

/// The same by the first few columns, if they tell apart all rows that differ.
std::pair<Variable, Variable> sorted_rows(V given) {
  const Variable rows = given.contiguous();
  for (std::int64_t width = 2; 4 * width <= rows.size(1); width *= 8) {
    const Variable order = sorted_by_all(narrow(rows, 1, 0, width)).second;
    const Variable sorted = slices_of("unique", rows, 0, order);
    const Variable above = slice(sorted, 0, 0, -1);
    const Variable below = slice(sorted, 0, 1);
    const Variable rises = any(narrow(above, 1, 0, width) < narrow(below, 1, 0, width), 1);
    if (holds(all(logical_or(rises, all(above == below, 1))))) return {sorted, order};
  }
  return sorted_by_all(rows);
}

/// Where the runs of equal rows begin.
Variable run_starts(V rows) {
  Variable differs = slice(rows, 0, 1) != slice(rows, 0, 0, -1);
  differs = rows.size(1) == 1 ? select(differs, 1, 0) : any(differs, 1);
  return true_positions(pad(differs, {rows.size(0) > 0 ? 1 : 0, 0}, {.value = true}));
}

/// Equal integers, by a radix sort of only the bits that their range needs. It gives nothing for
/// floats, or for a range beyond int64.
std::optional<Groups> grouped_integers(V x) {
  if (is_floating(x.dtype()) || x.numel() == 0) return std::nullopt;
  const Variable numbers = x.to(DType::int64);
  const Variable least = amin(numbers);
  const Variable keys = numbers - least;
  const auto range = read_scalar(value_of(amax(numbers) - least).tensor).to<std::int64_t>();
  if (range < 0 || range > INT64_MAX / 4) return std::nullopt;
  return backend_for(x.device())
      .group(reshaped(contiguous(value_of(keys).tensor), {1, x.numel()}), {range + 1},
             skip_nothing);
}

enum class Neighbours : bool { once_sorted, as_given };

/// The slices of a Variable along one axis, in runs of equal ones.
class Runs {
 public:
  Runs(const char* operation, V x, const UniqueOptions& options, Neighbours neighbours)
      : operation_(operation),
        shape_(dense(operation, x).shape()),
        slices_(options.dim && x.dim() > 0 ? x : reshape(x, {x.numel()})),
        axis_(options.dim ? wrap_dim(operation, *options.dim, shape_) : 0) {
    if (options.dim) shape_ = {slices_.size(axis_)};
    Variable rows = flatten(unsqueeze(movedim(slices_.detach(), axis_, 0), -1), 1);
    if (neighbours == Neighbours::once_sorted) {
      if (const auto groups = rows.size(1) == 1 ? grouped_integers(rows) : std::nullopt) {
        order_ = Variable(groups->order);
        starts_ = Variable(groups->offsets);
        return;
      }
      std::tie(rows, order_) = sorted_rows(rows);
    }
    starts_ = run_starts(rows);
  }

  [[nodiscard]] Variable values() const {
    return slices_of(operation_, slices_, axis_,
                     order_.defined() ? slices_of(operation_, order_, 0, starts_) : starts_);
  }

  [[nodiscard]] UniqueResult all() const {
    Backend& backend = backend_for(slices_.device());
    const Tensor run_of_each = Tensor::empty({shape_.numel()}, DType::int64, slices_.device());
    backend.segment_ids(value_of(starts_).tensor, run_of_each);
    const Tensor inverse = order_.defined() ? run_of_each.empty_like(DType::int64) : run_of_each;
    if (order_.defined())
      backend.scatter(Scatter::assign, run_of_each, 0, value_of(order_).tensor, inverse);
    const Variable ends = slice(pad(starts_, {0, 1}, {.value = shape_.numel()}), 0, 1);
    return {values(), Variable(reshaped(inverse, shape_)), ends - starts_};
  }

 private:
  const char* operation_;
  Shape shape_;  ///< of the inverse
  Variable slices_;
  int axis_;
  Variable order_;   ///< the original position of each sorted slice; undefined if none has moved
  Variable starts_;  ///< where each run begins
};

}  // namespace

Variable nonzero(const Variable& x) {
  const ProfileOperation profiled("nonzero");
  const Shape& shape = dense("nonzero", x).shape();
  const Variable rest = true_positions(x);
  if (shape.size() == 1) return Variable(value_of(rest).tensor.unsqueeze(1));
  Variable result =
      empty({rest.numel(), shape.size()}, {.dtype = DType::int64, .device = x.device()});
  if (result.numel() == 0) return result;
  for (int dim = shape.size() - 1; dim > 0; --dim) {
    const Variable above = floor_divide(rest, shape[dim]);
    sub(rest, above * shape[dim], {.out = select(result, 1, dim)});
    rest.copy_(above);
  }
  select(result, 1, 0) = rest;
  return result;
}

Variable masked_select(const Variable& x, const Variable& mask) {
  const ProfileOperation profiled("masked_select");
  const auto [positions, shape] = masked_positions("masked_select", x, mask);
  return slices_of("masked_select", flatten(expand(x, shape)), 0, positions);
}

Variable masked_scatter(const Variable& x, const Variable& mask, const Variable& source) {
  if (autocast_promotes(x, source))
    return masked_scatter(x.to(DType::float32), mask, source.to(DType::float32));
  const char* const operation = "masked_scatter";
  const ProfileOperation profiled(operation);
  const auto [positions, shape] = masked_positions(operation, x, mask);
  check_same_device(operation, value_of(x).tensor, dense(operation, source));
  if (source.dtype() != x.dtype()) {
    fail("masked_scatter: the source must be {} like the target, but is {}", x.dtype(),
         source.dtype());
  }
  if (source.numel() < positions.numel()) {
    fail("masked_scatter: the mask holds at {} places, but the source has only {} elements",
         positions.numel(), source.numel());
  }
  const Variable values = narrow(flatten(source), 0, 0, positions.numel());
  return reshape(
      IndexedElements{0, positions, true}.assigned(operation, flatten(expand(x, shape)), values),
      shape);
}

Variable unique(const Variable& x, const UniqueOptions& options) {
  const ProfileOperation profiled("unique");
  return Runs("unique", x, options, Neighbours::once_sorted).values();
}

UniqueResult unique_all(const Variable& x, const UniqueOptions& options) {
  const ProfileOperation profiled("unique");
  return Runs("unique", x, options, Neighbours::once_sorted).all();
}

Variable unique_consecutive(const Variable& x, const UniqueOptions& options) {
  const ProfileOperation profiled("unique_consecutive");
  return Runs("unique_consecutive", x, options, Neighbours::as_given).values();
}

UniqueResult unique_consecutive_all(const Variable& x, const UniqueOptions& options) {
  const ProfileOperation profiled("unique_consecutive");
  return Runs("unique_consecutive", x, options, Neighbours::as_given).all();
}

}  // namespace ember
