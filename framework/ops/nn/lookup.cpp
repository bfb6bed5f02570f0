#include "framework/ops/nn/lookup.hpp"

#include "framework/autograd/engine/accumulate.hpp"
#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/tape/leaf.hpp"
#include "framework/autograd/variable/write.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"
#include "framework/ops/elementwise/elementwise.hpp"
#include "framework/ops/reduce.hpp"
#include "framework/sparse/algebra.hpp"
#include "framework/sparse/deferred.hpp"

namespace ember::detail {
namespace {

Groups group_ids(const Lookup& lookup, const Variable& ids) {
  return backend_for(lookup.device)
      .group(value_of(ids).tensor.unsqueeze(0), {lookup.rows}, lookup.padding);
}

std::int64_t padding_row(const char* operation, std::optional<std::int64_t> padding_idx,
                         std::int64_t rows) {
  if (!padding_idx) return skip_nothing;
  if (*padding_idx < -rows || *padding_idx >= rows)
    fail("{}: padding_idx {} is outside a table of {} rows", operation, *padding_idx, rows);
  return *padding_idx < 0 ? *padding_idx + rows : *padding_idx;
}

}  // namespace

Variable flat_indices(const char* operation, const char* argument, const Variable& indices) {
  const Tensor& tensor = dense(operation, indices);
  if (tensor.dtype() != DType::int64 && tensor.dtype() != DType::int32) {
    fail("{}: {} must be int64 or int32, but are {}", operation, argument, tensor.dtype());
  }
  return Variable(reshaped(contiguous(tensor, DType::int64), {tensor.numel()}));
}

void check_offsets(const char* operation, const char* argument, const Variable& offsets,
                   const Variable& ids, bool closed) {
  const Tensor& tensor = value_of(offsets).tensor;
  check_same_device(operation, value_of(ids).tensor, tensor);
  const std::int64_t count = ids.numel();
  if (tensor.numel() == 0) {
    if (count > 0 || closed) fail("{}: {} must start at 0, but are empty", operation, argument);
    return;
  }
  if (const auto bad =
          backend_for(tensor).find_bad_index(tensor, {.high = count + 1, .ascending = true})) {
    fail("{}: {} must ascend from 0 to at most {}, but offset {} at position {} does not",
         operation, argument, count, bad->value, bad->position);
  }
  const auto at = [&](std::int64_t position) {
    return read_scalar(tensor.select(0, position)).to<std::int64_t>();
  };
  if (at(0) != 0)
    fail("{}: {} must start at 0, not with offset {} at position 0", operation, argument, at(0));
  if (const std::int64_t last = tensor.numel() - 1; closed && at(last) != count) {
    fail("{}: {} must end at {}, the number of entries, not with offset {} at position {}",
         operation, argument, count, at(last), last);
  }
}

void renormalise(const char* operation, const Variable& weight, const Variable& ids,
                 std::optional<double> max_norm, double norm_type, std::int64_t skip) {
  if (!max_norm) return;
  if (!(*max_norm >= 0 && norm_type > 0)) {
    fail("{}: max_norm must be 0 or more and norm_type above 0, but they are {} and {}", operation,
         *max_norm, norm_type);
  }
  const Tensor& table = value_of(weight).tensor;
  check_writable(operation, table);
  if (weight.state().leaf && leaf_of(weight.state()).has_replicas) {
    const std::string& name = leaf_of(weight.state()).label;
    warn_once(
        "max_norm " + name,
        fmt::format(
            "{}: max_norm scales only the rows of {} that this rank looks up, so the ranks' copies "
            "drift apart; use a ShardedEmbeddingBagCollection",
            operation, name));
  }
  if (ids.numel() == 0 || table.numel() == 0) return;
  // If no row is too long the version stays, and with it what the tape saved.
  if (backend_for(table).renormalise({*max_norm, norm_type, skip}, value_of(ids).tensor, table))
    table.storage().bump_version();
}

Lookup::Lookup(const char* operation, const Variable& weight,
               std::optional<std::int64_t> padding_idx, bool scale_grad_by_freq, bool wants_sparse)
    : by_frequency(scale_grad_by_freq), sparse(wants_sparse) {
  const Tensor& table = dense(operation, weight);
  if (table.dim() != 2 || !is_floating(table.dtype())) {
    fail("{}: weight must be a float table [rows, width], but is {} {}", operation, table.dtype(),
         table.shape());
  }
  if (table.shard() != nullptr)
    fail("{}: weight is one rank's rows of a sharded table; look it up through its collection",
         operation);
  rows = table.size(0);
  width = table.size(1);
  device = table.device();
  padding = padding_row(operation, padding_idx, rows);
}

Lookup::Lookup(const char* operation, const Shape& shape, Device place,
               std::optional<std::int64_t> padding_idx, bool scale_grad_by_freq)
    : rows(shape[0]),
      width(shape[1]),
      padding(padding_row(operation, padding_idx, rows)),
      device(place),
      by_frequency(scale_grad_by_freq),
      sparse(true) {}

Variable Lookup::flat_ids(const char* operation, const Variable& ids) const {
  Variable flat = flat_indices(operation, "ids", ids);
  if (flat.device() != device)
    fail("{}: the ids are on {}, but the table is on {}", operation, flat.device(), device);
  return flat;
}

void Lookup::check_ids(const char* operation, const Variable& ids) const {
  if (const auto bad = backend_for(device).find_bad_index(value_of(ids).tensor, {.high = rows})) {
    fail("{}: index {} at position {} is outside a table of {} rows", operation, bad->value,
         bad->position, rows);
  }
}

DeferredGradient Lookup::deferred_gradient(const Variable& ids, const Variable& g) const {
  return {.rows = rows,
          .ids = value_of(ids).tensor,
          .skip = padding,
          .upstream = value_of(g).tensor,
          .by_frequency = by_frequency};
}

Variable Lookup::composite_gradient(const Variable& ids, const Variable& g) const {
  const Shape shape{rows, width};
  const auto each_id = make_ref<Pattern>(shape, copied(value_of(ids).tensor).unsqueeze(0), false);
  const auto distinct_ids = make_ref<Pattern>(shape, group_ids(*this, ids).keys, true);
  const auto sum_by_id = [&](const Variable& entries) {
    return sample(assemble(each_id, entries), distinct_ids);
  };
  const Variable sums = sum_by_id(wide(g));
  const Variable values = by_frequency ? sums / sum_by_id(ones_like(g, {sums.dtype()})) : sums;
  return assemble(distinct_ids, values.to(g.dtype()));
}

Variable upstream_to_keep(const Variable& g, bool deferred) {
  return !deferred || can_steal_buffer(g) ? g : Variable(copied(value_of(g).tensor));
}

std::vector<TableGradient> detached(std::vector<TableGradient> gradients, bool deferred) {
  if (!deferred) return gradients;
  std::vector<DeferredGradient*> kept;
  for (TableGradient& gradient : gradients) {
    if (auto* const pending = std::get_if<DeferredGradient>(&gradient)) kept.push_back(pending);
  }
  copy_entries(kept);
  return gradients;
}

}  // namespace ember::detail
