#include "framework/ops/find.hpp"

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/gather.hpp"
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

/// The order of the rows of a matrix, lexicographic and stable.
Variable order_of(V rows) {
  Variable order = arange(rows.size(0), {.device = rows.device()});
  for (std::int64_t column = rows.size(1) - 1; column >= 0; --column) {
    const bool first = column == rows.size(1) - 1;
    const Variable keys =
        first ? select(rows, 1, column) : index_select(select(rows, 1, column), 0, order);
    const Tensor& unsorted = value_of(keys).tensor;
    const Variable moves = empty_like(order);
    backend_for(unsorted).sort(unsorted, false, unsorted.empty_like(keys.dtype()),
                               value_of(moves).tensor);
    order = first ? moves : index_select(order, 0, moves);
  }
  return order;
}

/// The slices of a Variable along one axis, sorted into runs of equal ones.
struct Runs {
  Runs(V x, const UniqueOptions& options)
      : slices(options.dim && dense("unique", x).dim() > 0
                   ? x
                   : reshape(x, {dense("unique", x).numel()})),
        axis(options.dim ? wrap_dim("unique", *options.dim, x.shape()) : 0) {
    const Variable rows = flatten(unsqueeze(leading(slices.detach()), -1), 1);
    order = order_of(rows);
    const Variable sorted = index_select(rows, 0, order);
    const Variable differs = any(slice(sorted, 0, 1) != slice(sorted, 0, 0, -1), 1);
    starts = true_positions(pad(differs, {rows.size(0) > 0 ? 1 : 0, 0}, {.value = true}));
  }

  /// With `axis` moved to the front.
  [[nodiscard]] Variable leading(V x) const {
    return select(transpose(unsqueeze(x, 0), 0, axis + 1), axis + 1, 0);
  }

  [[nodiscard]] Variable values() const {
    return index_select(slices, axis, index_select(order, 0, starts));
  }

  Variable slices;
  int axis;
  Variable order;   ///< the original position of each sorted slice
  Variable starts;  ///< where each run begins in `order`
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

Variable unique(const Variable& x, const UniqueOptions& options) {
  const ProfileOperation profiled("unique");
  return Runs(x, options).values();
}

UniqueResult unique_all(const Variable& x, const UniqueOptions& options) {
  const ProfileOperation profiled("unique");
  const Runs runs(x, options);
  const Variable run_of_each = empty_like(runs.order);
  backend_for(x.device()).segment_ids(value_of(runs.starts).tensor, value_of(run_of_each).tensor);
  const Variable inverse = scatter(run_of_each, 0, runs.order, run_of_each);
  const Variable ends = slice(pad(runs.starts, {0, 1}, {.value = runs.order.numel()}), 0, 1);
  return {runs.values(), options.dim ? inverse : reshape(inverse, x.shape()), ends - runs.starts};
}

}  // namespace ember
