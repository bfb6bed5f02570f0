// Softmax over stored entries: those that are not stored count as -infinity, and stay so.

#include <limits>

#include "framework/autograd/autocast/policy.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/elementwise/elementwise.hpp"
#include "framework/ops/indexing/index_primitives.hpp"
#include "framework/ops/math.hpp"
#include "framework/ops/softmax.hpp"
#include "framework/ops/sparse/sparse_forms.hpp"
#include "framework/ops/views.hpp"
#include "framework/sparse/algebra.hpp"

namespace ember::detail {
namespace {

/// Normalises each column of `rows` within each of `count` groups of rows.
Variable softmax_by_group(const char* operation, const Variable& rows, const Variable& group_of,
                          std::int64_t count, bool logarithm) {
  const Shape shape{count, rows.size(1)};
  const IndexedElements groups = IndexedElements::slices(shape, 0, group_of);
  const Tensor tops =
      filled(shape, -std::numeric_limits<double>::infinity(), rows.dtype(), rows.device());
  backend_for(tops).scatter(Scatter::max, value_of(rows).tensor, 0, value_of(groups.index).tensor,
                            tops);
  const Variable shifted = rows - groups.read(operation, Variable(tops));
  const Variable powers = exp(shifted);
  const Variable nothing(filled({}, 0, rows.dtype(), rows.device()).expand(shape));
  const Variable totals = groups.read(operation, groups.added(operation, nothing, powers));
  return logarithm ? shifted - log(totals) : powers / totals;
}

}  // namespace

Variable sparse_softmax(const char* operation, const Variable& x, std::int64_t dim, bool logarithm,
                        const Variable& out) {
  refuse_sparse_out(operation, out);
  if (!is_floating(x.dtype())) refuse_non_floating(operation, x.dtype());
  const int axis = wrap_dim(operation, dim, x.shape());
  const DType dtype = logarithm ? autocast_wide(x.dtype()) : x.dtype();
  const NoAutocast already_wide;
  const SparseParts entries = SparseParts::of(operation, wide(x));
  const Variable& stored = entries.values;
  if (axis >= x.sparse_dim() || x.sparse_dim() == 1 || stored.numel() == 0) {
    const int along = axis < x.sparse_dim() ? 0 : axis - x.sparse_dim() + 1;
    return entries.with(
        (logarithm ? log_softmax(stored, along) : softmax(stored, along)).to(dtype));
  }

  Variables keys;
  Shape extents;
  for (int other = 0; other < x.sparse_dim(); ++other) {
    if (other == axis) continue;
    keys.push_back(entries.indices()[other]);
    extents.push_back(x.size(other));
  }
  const Variable rows = reshape(stored, {stored.size(0), -1});
  // One key of a small range numbers the groups as it is.
  if (keys.size() > 1 || extents[0] > 2 * rows.size(0)) {
    const Groups groups = grouped_by(keys, extents);
    keys[0] = Variable(group_of_each(groups));
    extents[0] = groups.offsets.numel();
  }
  const Variable result = softmax_by_group(operation, rows, keys[0], extents[0], logarithm);
  return entries.with(reshape(result, stored.shape()).to(dtype));
}

}  // namespace ember::detail
