#include "framework/sparse/deferred.hpp"

#include <vector>

#include "framework/backend/common/deferred.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/sparse/algebra.hpp"

namespace ember::detail {
namespace {

Tensor stacked(const Tensor& top, const Tensor& bottom) {
  Shape shape = top.shape();
  shape[0] += bottom.size(0);
  Tensor both = Tensor::empty(shape, top.dtype(), top.device());
  copy_into(top, both.narrow(0, 0, top.size(0)));
  copy_into(bottom, both.narrow(0, top.size(0), bottom.size(0)));
  return both;
}

}  // namespace

SparseTensor built(const DeferredGradient& gradient) {
  const Groups groups =
      backend_for(gradient.ids).group(gradient.ids.unsqueeze(0), {gradient.rows}, gradient.skip);
  if (gradient.is_reduced) {
    return {make_ref<Pattern>(gradient.shape(), groups.keys, true),
            copied(gradient.upstream.narrow(0, 0, groups.keys.size(1)))};
  }
  const GatherTask task = gather_for(gradient, groups);
  return summed_by_group(groups, gradient.shape(), task.table, task.plan);
}

DeferredGradient reduced(const DeferredGradient& gradient) {
  return gradient.is_reduced ? gradient : backend_for(gradient.ids).reduce_by_id(gradient);
}

DeferredGradient sum_of(const DeferredGradient& a, const DeferredGradient& b) {
  const DeferredGradient left = reduced(a);
  const DeferredGradient right = reduced(b);
  return reduced({.rows = a.rows,
                  .ids = stacked(left.ids, right.ids),
                  .skip = a.rows,
                  .upstream = stacked(left.upstream, right.upstream)});
}

void copy_entries(std::span<DeferredGradient* const> gradients) {
  std::vector<Tensor> from;
  std::vector<Tensor> to;
  for (DeferredGradient* gradient : gradients) {
    for (Tensor* tensor : {&gradient->ids, &gradient->offsets, &gradient->weights}) {
      if (!tensor->defined()) continue;
      from.push_back(*tensor);
      *tensor = to.emplace_back(tensor->empty_like(tensor->dtype()));
    }
  }
  if (!from.empty()) backend_for(from[0]).copy_all(from, to);
}

}  // namespace ember::detail
