#pragma once

// The first steps of every back end's `gather_reduce`.

#include "framework/backend/common/tensor_ops.hpp"

namespace ember::detail {

/// Whether the plan only picks rows. That is a copy, for any dtype.
[[nodiscard]] inline bool is_plain_gather(const GatherReduce& plan) {
  return plan.rows.defined() && plan.skip == skip_nothing && !plan.offsets.defined() &&
         !plan.order.defined() && !plan.weights.defined() && !plan.only_where.defined() &&
         !plan.more_rows.defined() && !plan.counts.defined() && !plan.winners.defined() &&
         !plan.scale_offset.defined();
}

/// The table itself if each row is contiguous. A row that is repeated needs packing only once.
[[nodiscard]] inline Tensor with_contiguous_rows(const Tensor& table) {
  if (table.numel() == 0 || table.size(1) == 1 || table.stride(1) == 1) return table;
  return copied(table.stride(0) == 0 ? table.narrow(0, 0, 1) : table).expand(table.shape());
}

}  // namespace ember::detail
