#include "framework/ops/rearrange.hpp"

#include <algorithm>

#include "framework/autograd/record.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/error_context.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/gather.hpp"
#include "framework/ops/indexing/index_primitives.hpp"
#include "framework/ops/views.hpp"

namespace ember {

using namespace detail;

namespace {

using V = const Variable&;

/// Copies block by block. Each shift is within its dimension's extent.
void copy_rolled(const Tensor& from, const Tensor& to, const Dims& shifts, int dim = 0) {
  while (dim < shifts.size() && shifts[dim] == 0) ++dim;
  if (dim == shifts.size()) return copy_into(from, to);
  const std::int64_t shift = shifts[dim];
  const std::int64_t rest = from.size(dim) - shift;
  copy_rolled(from.narrow(dim, 0, rest), to.narrow(dim, shift, rest), shifts, dim + 1);
  copy_rolled(from.narrow(dim, rest, shift), to.narrow(dim, 0, shift), shifts, dim + 1);
}

/// `shifts` has one number for each dimension.
Variable rolled(V x, const Dims& shifts) {
  const Tensor result = value_of(x).tensor.empty_like(x.dtype());
  copy_rolled(value_of(x).tensor, result, shifts);
  Dims back = shifts;
  for (int dim = 0; dim < x.dim(); ++dim)
    back[dim] = shifts[dim] == 0 ? 0 : x.size(dim) - shifts[dim];
  return record("roll", Variable(result), wrt(x, rolled, back));
}

/// Keeps the elements of which `keeps(column, row + diagonal)` holds.
Variable triangle(const char* operation, V x, std::int64_t diagonal, decltype(&le) keeps) {
  const ProfileOperation profiled(operation);
  if (dense(operation, x).dim() < 2)
    fail("{}: expected at least 2 dimensions, but the shape is {}", operation, x.shape());
  if (x.numel() == 0) return x.clone();
  const TensorOptions there{.device = x.device()};
  const std::int64_t first = std::clamp(diagonal, -x.size(-2), x.size(-1));
  const Variable limits = unsqueeze(arange(first, first + x.size(-2), 1, there), 1);
  return where(keeps(arange(x.size(-1), there), limits, {}), x, false);
}

}  // namespace

Variable flip(const Variable& x, const Dims& dims) {
  const ProfileOperation profiled("flip");
  const DimSet flipped("flip", dims, dense("flip", x).shape());
  Variable result = x.detach();
  for (int dim = 0; dim < x.dim() && x.numel() > 0; ++dim) {
    if (!flipped.contains(dim) || x.size(dim) == 1) continue;
    const Variable backwards = arange(x.size(dim) - 1, -1, -1, {.device = x.device()});
    result = IndexedElements::slices(x.shape(), dim, backwards).read("flip", result);
  }
  const bool untouched = value_of(result).tensor.shares_storage(value_of(x).tensor);
  return record("flip", untouched ? result.clone() : result, wrt(x, flip, dims));
}

Variable roll(const Variable& x, const Dims& shifts, const Dims& dims) {
  const ProfileOperation profiled("roll");
  const Shape& shape = dense("roll", x).shape();
  if (dims.empty() && shifts.size() == 1) return reshape(roll(flatten(x), shifts, 0), shape);
  if (shifts.size() != dims.size() || dims.empty())
    fail("roll: expected one shift for each dimension, but got shifts {} for dims {}", shifts,
         dims);
  Dims total(std::vector<std::int64_t>(shape.size(), 0));
  for (int i = 0; i < dims.size(); ++i) {
    const int dim = wrap_dim("roll", dims[i], shape);
    if (x.numel() > 1) total[dim] = (total[dim] + shifts[i] % shape[dim] + shape[dim]) % shape[dim];
  }
  return rolled(x, total);
}

Variable repeat(const Variable& x, const Shape& repeats) {
  const ProfileOperation profiled("repeat");
  Shape shape = dense("repeat", x).shape();
  if (repeats.size() < shape.size() ||
      std::ranges::any_of(repeats, [](std::int64_t n) { return n < 0; })) {
    fail("repeat: expected a count of 0 or more for each dimension of shape {}, but got {}", shape,
         repeats);
  }
  while (shape.size() < repeats.size()) shape.insert(0, 1);
  Shape total = shape;
  with_error_context("repeat", [&] {
    for (int dim = 0; dim < shape.size(); ++dim)
      total[dim] = Shape{repeats[dim], shape[dim]}.numel();
    return total.numel();  // refuses an overflow
  });

  // The copies along a dimension get a dimension of their own in front of it, while there is room.
  Variable source = x;
  Shape once;
  Shape copies;
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (repeats[dim] != 1 && once.size() + shape.size() - dim < max_rank) {
      once.push_back(1);
      copies.push_back(repeats[dim]);
    } else if (repeats[dim] != 1) {
      const Variable turns = arange(total[dim], {.device = x.device()});
      source = index_select(reshape(source, shape), dim,
                            remainder(turns, std::max<std::int64_t>(shape[dim], 1)));
      shape[dim] = total[dim];
    }
    once.push_back(shape[dim]);
    copies.push_back(shape[dim]);
  }
  return reshape(expand(reshape(source, once), copies).clone(), total);
}

Variable tril(const Variable& x, std::int64_t diagonal) {
  return triangle("tril", x, diagonal, le);
}
Variable triu(const Variable& x, std::int64_t diagonal) {
  return triangle("triu", x, diagonal, ge);
}

}  // namespace ember
