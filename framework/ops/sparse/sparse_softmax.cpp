// Softmax over stored entries: those that are not stored count as -infinity, and stay so.

#include "framework/autograd/autocast/policy.hpp"
#include "framework/core/fail.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/elementwise/elementwise.hpp"
#include "framework/ops/embedding.hpp"
#include "framework/ops/gather.hpp"
#include "framework/ops/math.hpp"
#include "framework/ops/softmax.hpp"
#include "framework/ops/sparse/sparse_forms.hpp"
#include "framework/ops/views.hpp"
#include "framework/sparse/algebra.hpp"

namespace ember::detail {
namespace {

/// Normalises each column of `rows` within each group of rows.
Variable softmax_by_group(const Variable& rows, const Groups& groups, bool logarithm) {
  const Variable group_of(group_of_each(groups));
  const auto by_group = [&](const Variable& x, BagMode mode) {
    return embedding_bag(Variable(groups.order), x, Variable(groups.offsets), {.mode = mode});
  };
  const Variable shifted = rows - index_select(by_group(rows.detach(), BagMode::max), 0, group_of);
  const Variable powers = exp(shifted);
  const Variable totals = by_group(powers, BagMode::sum);
  if (logarithm) return shifted - index_select(log(totals), 0, group_of);
  return powers / index_select(totals, 0, group_of);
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
  const Variable result = softmax_by_group(rows, grouped_by(keys, extents), logarithm);
  return entries.with(reshape(result, stored.shape()).to(dtype));
}

}  // namespace ember::detail
