#include "framework/ops/lookup.hpp"

#include "framework/autograd/primitives.hpp"
#include "framework/backend/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/creation.hpp"

namespace ember::detail {
namespace {

Groups group_ids(const Lookup& lookup, const Variable& ids) {
  return backend_for(lookup.device)
      .group(value_of(ids).tensor.unsqueeze(0), {lookup.rows}, lookup.padding);
}

}  // namespace

Variable flat_indices(const char* operation, const char* argument, const Variable& indices) {
  const Tensor& tensor = dense(operation, indices);
  if (tensor.dtype() != DType::int64 && tensor.dtype() != DType::int32) {
    fail("{}: {} must be int64 or int32, but are {}", operation, argument, tensor.dtype());
  }
  return Variable(reshaped(packed(tensor, DType::int64), {tensor.numel()}));
}

Lookup::Lookup(const char* operation, const Variable& weight,
               std::optional<std::int64_t> padding_idx, bool scale_grad_by_freq, bool wants_sparse)
    : by_frequency(scale_grad_by_freq), sparse(wants_sparse) {
  const Tensor& table = dense(operation, weight);
  if (table.dim() != 2 || !is_floating(table.dtype())) {
    fail("{}: weight must be a float table [rows, width], but is {} {}", operation, table.dtype(),
         table.shape());
  }
  rows = table.size(0);
  width = table.size(1);
  device = table.device();
  if (!padding_idx) return;
  if (*padding_idx < -rows || *padding_idx >= rows)
    fail("{}: padding_idx {} is outside a table of {} rows", operation, *padding_idx, rows);
  padding = *padding_idx < 0 ? *padding_idx + rows : *padding_idx;
}

Variable Lookup::checked_ids(const char* operation, const Variable& ids) const {
  Variable flat = flat_indices(operation, "ids", ids);
  if (flat.device() != device)
    fail("{}: the ids are on {}, but the table is on {}", operation, flat.device(), device);
  if (const auto bad = backend_for(device).find_bad_index(value_of(flat).tensor, {.high = rows})) {
    fail("{}: index {} at position {} is outside a table of {} rows", operation, bad->value,
         bad->position, rows);
  }
  return flat;
}

Variable Lookup::fused_gradient(const Variable& ids, const Variable& g,
                                GatherReduce entries) const {
  const Groups groups = group_ids(*this, ids);
  entries.kind = by_frequency ? GatherReduce::Kind::mean : GatherReduce::Kind::sum;
  entries.offsets = groups.offsets;
  entries.slots = groups.order.numel();
  entries.order = groups.order;
  const Tensor values = Tensor::empty({groups.offsets.numel(), width}, g.dtype(), device);
  backend_for(device).gather_reduce(entries, value_of(g).tensor, values);
  const Variable gradient(
      SparseTensor{make_ref<Pattern>(Shape{rows, width}, groups.keys, true), values});
  return sparse ? gradient : densify(gradient);
}

Variable Lookup::composite_gradient(const Variable& ids, const Variable& g) const {
  const Shape shape{rows, width};
  const auto each_id = make_ref<Pattern>(shape, copied(value_of(ids).tensor).unsqueeze(0), false);
  const auto distinct_ids = make_ref<Pattern>(shape, group_ids(*this, ids).keys, true);
  const auto sum_by_id = [&](const Variable& entries) {
    return sample(assemble(each_id, entries), distinct_ids);
  };
  const Variable gradient =
      assemble(distinct_ids, by_frequency ? sum_by_id(g) / sum_by_id(ones_like(g)) : sum_by_id(g));
  return sparse ? gradient : densify(gradient);
}

}  // namespace ember::detail
