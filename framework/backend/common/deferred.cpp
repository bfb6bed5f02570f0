#include "framework/backend/common/deferred.hpp"

#include "framework/backend/common/tensor_ops.hpp"

namespace ember::detail {

GatherTask gather_for(const DeferredGradient& gradient, const Groups& groups) {
  Backend& backend = backend_for(gradient.upstream);
  GatherTask task{
      {.kind = gradient.by_frequency ? GatherReduce::Kind::mean : GatherReduce::Kind::sum,
       .offsets = groups.offsets,
       .slots = groups.order.numel(),
       .order = groups.order,
       .weights = gradient.weights,
       .only_where = gradient.winners},
      gradient.upstream,
      {}};
  if (gradient.offsets.defined()) {
    task.plan.rows = gradient.ids.empty_like(DType::int64);
    backend.segment_ids(gradient.offsets, task.plan.rows);
  }
  if (gradient.counts.defined()) {
    // No entry reads the row of a bag that counts none.
    const Tensor divisors = gradient.counts.unsqueeze(1);
    const MapInput inputs[] = {gradient.upstream, divisors};
    task.table = gradient.upstream.empty_like(gradient.upstream.dtype());
    backend.map(Map::div, widened(task.table.dtype()), inputs, task.table);
  }
  return task;
}

void Backend::add_by_id(const DeferredGradient& gradient, const Tensor& table) {
  const DeferredGradient sums = reduce_by_id(gradient);
  if (sums.upstream.numel() > 0) add_rows(sums.upstream, sums.ids, table);
}

void reduce_and_update(Backend& backend, const TableUpdate& table) {
  const DeferredGradient sums =
      table.gradient.is_reduced ? table.gradient : backend.reduce_by_id(table.gradient);
  UpdateTensors tensors = table.tensors;
  tensors.gradient = sums.upstream;
  tensors.rows = sums.ids;
  backend.update(table.rule, tensors);
}

}  // namespace ember::detail
